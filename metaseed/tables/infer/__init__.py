"""Proposing a data dictionary: each column is profiled once, and rules read the profiles."""
