"""What users bring and get: a model, its sizes and samples, a target, and a lowered program."""
