"""Local search on points that are packed into SIMD tiles."""
