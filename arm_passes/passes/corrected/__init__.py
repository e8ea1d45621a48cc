"""The six Arm passes that stored sizes raw, corrected."""
