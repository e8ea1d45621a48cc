"""Proves with z3 that a TOSA graph's sizes fit together for the whole declared range."""
