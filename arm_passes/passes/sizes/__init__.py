"""Passes that compute with sizes in TOSA."""
