"""Local search under Mahalanobis distance."""
