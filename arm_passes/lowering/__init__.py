"""The drop-in quantizers and partitioners, and the records that their parts share."""
