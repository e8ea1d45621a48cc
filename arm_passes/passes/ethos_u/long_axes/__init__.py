"""Workarounds for axes that are longer than the NPU can count."""
