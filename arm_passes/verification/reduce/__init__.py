"""Reduces a program that shows a fault to the few operators that still show it."""
