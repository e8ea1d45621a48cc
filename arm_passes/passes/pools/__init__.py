"""Passes for the pools that Arm's passes cannot lower, or get wrong."""
