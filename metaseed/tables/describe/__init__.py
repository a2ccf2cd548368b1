"""From labelled rows to what a reader is told about their clusters."""
