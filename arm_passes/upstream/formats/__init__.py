"""Readers of the files that ExecuTorch and the Arm tools write."""
