"""Finding and scoring outliers."""
