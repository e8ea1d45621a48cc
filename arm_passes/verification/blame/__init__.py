"""Finds the pass and the node behind a wrong number."""
