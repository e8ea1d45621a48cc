"""Passes for vela, the Ethos-U compiler."""
