"""Checks of the file that ships, as opposed to the graphs on the way to it."""
