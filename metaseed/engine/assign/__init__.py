"""Compiled passes that assign one block of rows to their nearest centres."""
