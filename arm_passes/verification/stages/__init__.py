"""Each stage of a verification: it does the work, runs the checks, and records what they find."""
