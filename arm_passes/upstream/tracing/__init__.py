"""Makes the tracing inside a lowering cheap, in time and in memory."""
