"""Measures of a quantized model against its float model, beside the SQNR of each whole output."""
