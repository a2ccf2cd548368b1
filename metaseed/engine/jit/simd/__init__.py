"""A SIMD vector type for numba, and the innermost distance loops."""
