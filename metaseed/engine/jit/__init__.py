"""Just-in-time compilation of the kernels with numba: decorators, disk cache and SIMD types."""
