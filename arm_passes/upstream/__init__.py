"""All that depends on ExecuTorch's release or on its private parts."""
