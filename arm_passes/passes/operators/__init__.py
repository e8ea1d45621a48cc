"""Passes that each lower one operator where Arm's cannot, mostly on a dynamic axis."""
