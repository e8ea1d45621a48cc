"""The pass list, the driver that runs it, and the quantizers."""
