"""The six Arm passes that put raw SymInts into node arguments, corrected."""
