"""The ways to make a problem small enough to search."""
