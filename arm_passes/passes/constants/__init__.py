"""Passes for results that depend on constants and sizes alone."""
