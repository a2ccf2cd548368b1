"""Sparse rows."""
