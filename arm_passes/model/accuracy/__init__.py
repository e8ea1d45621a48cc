"""The recipe behind ``activations=16``. docs/accuracy.md describes it."""
