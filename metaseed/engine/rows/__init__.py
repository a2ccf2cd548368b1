"""Rows as they are stored, and the passes over them."""
