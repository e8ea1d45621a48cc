"""Decides what is delegated, and proves it by lowering on trial."""
