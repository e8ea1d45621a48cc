"""Passes that run before quantization, so that Arm's quantizer understands the model."""
