"""The pass list, the driver that runs it, and the partitioners and quantizers that use both."""
