"""Decides what is delegated, and checks that by lowering each partition in a dry run."""
