"""Rewrites that keep a float model's results, and make it lose less when its activations get 16 bits."""
