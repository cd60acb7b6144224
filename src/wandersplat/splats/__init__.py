"""The arrays of a Gaussian splat scene, and their file formats."""

from wandersplat.splats.gaussians import SH_C0, Splats
from wandersplat.splats.loader import load_splats
from wandersplat.splats.ply_writer import save_ply

__all__ = ["SH_C0", "Splats", "load_splats", "save_ply"]
