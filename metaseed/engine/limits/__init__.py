"""The assignment step of K-means under size limits: a transportation problem."""
