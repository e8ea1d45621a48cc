"""Loads a model and its samples, and chooses the sizes and values to run."""
