"""What the passes share. No pass lives here."""
