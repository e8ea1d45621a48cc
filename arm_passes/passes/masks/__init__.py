"""Passes that keep infinities and other mask values out of quantized tensors."""
