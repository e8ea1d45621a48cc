"""What depends on ExecuTorch's release, and all imports from private modules of ExecuTorch and torch."""
