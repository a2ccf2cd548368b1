"""Local search on rows with missing values."""
