"""Removes transposes from a graph with dynamic shapes."""
