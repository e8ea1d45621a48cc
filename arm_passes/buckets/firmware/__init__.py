"""What firmware needs beyond the methods: a C header, state in integers, and one block of weights."""
