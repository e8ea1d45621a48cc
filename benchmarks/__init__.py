"""Ours beside stock, in one run. See docs/performance.md."""
