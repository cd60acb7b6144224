"""The level-of-detail hierarchy of the anti-aliased mode: coarse Gaussians, and the pixel sizes that select them."""
