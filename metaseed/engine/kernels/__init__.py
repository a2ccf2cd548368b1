"""Compiled passes over one block of rows."""
