"""Passes for the cases in which Arm's passes round wrongly or overflow."""
