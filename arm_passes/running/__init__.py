"""Runs a model or a lowered program, and compares results."""
