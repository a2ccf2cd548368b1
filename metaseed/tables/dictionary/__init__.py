"""The data dictionary: one editable entry for each column of a table."""
