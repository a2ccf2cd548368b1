"""Plans: each reduces the rows to a problem that is small enough to search, and maps back."""
