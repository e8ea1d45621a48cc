"""Runs a ``.pte`` in ExecuTorch's own runtime, ``executorch.runtime``."""
