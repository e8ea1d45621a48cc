"""Load a model, choose sizes, lower, run, compare, blame and report."""
