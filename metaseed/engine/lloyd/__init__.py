"""Lloyd's loop over all rows, and its assignment steps."""
