"""Workarounds that keep vela from fusing two operators, by a copy between them."""
