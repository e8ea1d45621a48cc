"""One check a file. Each takes what has been made or run, and returns findings."""
