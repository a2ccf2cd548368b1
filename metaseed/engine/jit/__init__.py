"""What kernels are made of: compilation, vector types, and the distances of one tile."""
