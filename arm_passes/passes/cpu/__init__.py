"""Passes for what stays on the CPU."""
