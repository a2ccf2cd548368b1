"""Smaller problems that stand for the rows during a search."""
