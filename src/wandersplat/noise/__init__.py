"""Camera noise: its config, and one fused pass over rendered images, with a Triton and a Numba back end."""
