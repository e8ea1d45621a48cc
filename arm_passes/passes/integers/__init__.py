"""Passes for integer tensors, which TOSA has in 32 bits only."""
