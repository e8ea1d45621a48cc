"""Passes that run before exir decomposes a program, where it would crash or change a result."""
