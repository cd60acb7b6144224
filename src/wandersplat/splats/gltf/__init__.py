"""glTF 2.0 with the extension KHR_gaussian_splatting, as a .glb or a .gltf file."""

from wandersplat.splats.gltf.container import GltfDocument, parse_gltf
from wandersplat.splats.gltf.gaussians import list_gltf_files, read_gltf

__all__ = ["GltfDocument", "list_gltf_files", "parse_gltf", "read_gltf"]
