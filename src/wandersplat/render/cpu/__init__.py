"""The Numba back end. Like the GPU pipeline, it culls, projects, sorts and blends one depth slab at a time."""
