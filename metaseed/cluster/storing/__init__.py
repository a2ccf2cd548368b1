"""Fitted estimators on disk: as JSON values, and as pickles of every version."""
