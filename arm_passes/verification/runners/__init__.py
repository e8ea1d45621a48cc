"""Runs a model or a lowered program: eagerly, on the reference model, or on VGF."""
