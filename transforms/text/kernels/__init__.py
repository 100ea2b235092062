"""Building blocks for numba kernels: compilation, flat arrays, hashing and random numbers."""
