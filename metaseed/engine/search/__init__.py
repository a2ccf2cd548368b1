"""Local search on a summary that is packed in tiles: what refining a candidate does."""
