"""Reading of the Gaussians of a glTF scene, with the transforms of its nodes."""

from typing import NamedTuple

import numpy as np

from wandersplat.splats.activated_arrays import convert_linear_colors, decode_activated_arrays
from wandersplat.splats.activation import (
    STANDARD_EXPORT_ADVICE,
    validate_decompressed_size,
    validate_gaussian_count,
)
from wandersplat.splats.composition import concatenate_splats
from wandersplat.splats.gaussians import SH_COUNTS, Splats
from wandersplat.splats.gltf.container import GltfDocument, JsonObject, convert_decoding_errors
from wandersplat.splats.spz import read_spz
from wandersplat.splats.transforms import convert_quat_to_matrix, transform_splats
from wandersplat.utils.file_formats import FormatError

EXTENSION = "KHR_gaussian_splatting"

_SPZ_EXTENSION = "KHR_gaussian_splatting_compression_spz_2"
_SUPPORTED_EXTENSIONS = (EXTENSION, _SPZ_EXTENSION, "KHR_mesh_quantization")
# These describe only the appearance of ordinary meshes, which are ignored.
_IRRELEVANT_EXTENSION_PREFIXES = ("KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_")
_SRGB_COLOR_SPACES = ("srgb_rec709_display", "BT.709-sRGB")  # The second names are those of earlier revisions.
_LINEAR_COLOR_SPACES = ("lin_rec709_display", "BT.709-linear")
_POINTS_MODE = 0
_CONVERSION_ADVICE = "Export it again without that, or as a PLY file."


class _Instance(NamedTuple):
    primitive: JsonObject
    transform: np.ndarray  # (4, 4), from the primitive's frame to the scene's


def read_gltf(document: GltfDocument) -> Splats:
    """Decode every splat primitive of the default scene, in the scene's frame.

    Raises:
        FormatError: If the document is corrupt, has no Gaussians, or requires an unsupported extension.
    """
    with convert_decoding_errors():
        _validate_extensions(document.root)
        instances = _find_instances(document)
        if not instances:
            raise FormatError(
                f"is a glTF file with no {EXTENSION} primitive. Pass Gaussians, and give a collider with --mesh."
            )
        parts = []
        total_count = 0
        for primitive, transform in instances:
            splats = _read_primitive(document, primitive)
            total_count += len(splats)
            validate_gaussian_count(total_count)
            # Instances can multiply a small file.
            validate_decompressed_size(32 * total_count, document.loaded_bytes)
            parts.append(transform_splats(splats, transform))
        return concatenate_splats(parts)


def list_gltf_files(document: GltfDocument) -> list[str]:
    """Return the relative paths of the external buffers.

    Raises:
        FormatError: If one is missing or outside the document's directory.
    """
    with convert_decoding_errors():
        for index, buffer in enumerate(document.root.get("buffers", ())):
            if not buffer.get("uri", "data:").startswith("data:"):
                document.read_buffer(index)
    return document.files.accessed_names


def _validate_extensions(root: JsonObject) -> None:
    for name in root.get("extensionsRequired", ()):
        if name not in _SUPPORTED_EXTENSIONS and not name.startswith(_IRRELEVANT_EXTENSION_PREFIXES):
            raise FormatError(f"requires the unsupported glTF extension {name[:80]}. {_CONVERSION_ADVICE}")


def _find_instances(document: GltfDocument) -> list[_Instance]:
    """Return the splat primitives in depth-first order. Without nodes, each mesh is used once, untransformed."""
    root = document.root
    if not root.get("nodes"):
        return [instance for mesh in root.get("meshes", ()) for instance in _list_mesh_instances(mesh, np.eye(4))]
    if root.get("scenes"):
        root_indices = document.get_item("scenes", root.get("scene", 0)).get("nodes", [])
    else:
        child_indices = {index for node in root["nodes"] for index in node.get("children", ())}
        root_indices = [index for index in range(len(root["nodes"])) if index not in child_indices]

    instances = []
    visited_indices = set()
    stack = [(index, np.eye(4)) for index in reversed(root_indices)]
    while stack:
        index, parent_transform = stack.pop()
        if index in visited_indices:
            raise ValueError(f"node {index} has several parents")
        visited_indices.add(index)
        node = document.get_item("nodes", index)
        with np.errstate(all="ignore"):
            transform = parent_transform @ _compute_node_transform(node)
        if "mesh" in node:
            node_instances = _list_mesh_instances(document.get_item("meshes", node["mesh"]), transform)
            if node_instances and "EXT_mesh_gpu_instancing" in node.get("extensions", ()):
                raise FormatError(f"uses EXT_mesh_gpu_instancing, which is not supported. {_CONVERSION_ADVICE}")
            instances += node_instances
        stack += [(child_index, transform) for child_index in reversed(node.get("children", ()))]
    return instances


def _list_mesh_instances(mesh: JsonObject, transform: np.ndarray) -> list[_Instance]:
    primitives = mesh["primitives"]
    return [_Instance(primitive, transform) for primitive in primitives if EXTENSION in primitive.get("extensions", ())]


def _compute_node_transform(node: JsonObject) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T  # glTF is column-major.
    quat_xyzw = np.array(node.get("rotation", (0, 0, 0, 1)), float)
    transform = np.eye(4)
    transform[:3, :3] = convert_quat_to_matrix(np.roll(quat_xyzw, 1)) * np.array(node.get("scale", 1), float)
    transform[:3, 3] = node.get("translation", 0)
    return transform


def _read_primitive(document: GltfDocument, primitive: JsonObject) -> Splats:
    extension = primitive["extensions"][EXTENSION]
    kernel = extension.get("kernel", "ellipse")
    color_space = extension.get("colorSpace", _SRGB_COLOR_SPACES[0])
    if primitive.get("mode") != _POINTS_MODE:
        raise ValueError("the mode of a splat primitive is not POINTS")
    if kernel != "ellipse":
        raise FormatError(f"has the unsupported kernel {str(kernel)[:40]!r}. {STANDARD_EXPORT_ADVICE}")
    if color_space not in (*_SRGB_COLOR_SPACES, *_LINEAR_COLOR_SPACES):
        raise FormatError(f"has the unsupported colour space {str(color_space)[:40]!r}. {STANDARD_EXPORT_ADVICE}")
    if compression := extension.get("extensions", {}).get(_SPZ_EXTENSION):
        splats = read_spz(document.read_buffer_view(compression["bufferView"]))
    else:
        splats = _read_attributes(document, primitive)
    return convert_linear_colors(splats) if color_space in _LINEAR_COLOR_SPACES else splats


def _read_attributes(document: GltfDocument, primitive: JsonObject) -> Splats:
    attributes = primitive["attributes"]
    if "_SCALE" in attributes and f"{EXTENSION}:SCALE" not in attributes:
        raise FormatError(f"uses a draft of {EXTENSION}, with _SCALE and _ROTATION. Export it again, or as a PLY file.")
    means = document.read_accessor(attributes["POSITION"], 3)
    rows = document.read_accessor(primitive["indices"], 1)[:, 0] if "indices" in primitive else slice(None)

    def read_attribute(name: str, width: int) -> np.ndarray:
        if f"{EXTENSION}:{name}" not in attributes:
            raise FormatError(f"lacks the attribute {EXTENSION}:{name}. {STANDARD_EXPORT_ADVICE}")
        values = document.read_accessor(attributes[f"{EXTENSION}:{name}"], width)
        if len(values) != len(means):
            raise ValueError(f"{name} has {len(values):,} values for {len(means):,} positions")
        return values[rows]

    # Every degree up to the highest must be complete. Degree 4 is read too, so that it is reported as unsupported.
    prefixes = [f"{EXTENSION}:SH_DEGREE_{degree}_" for degree in range(len(SH_COUNTS) + 1)]
    degrees = [degree for degree, prefix in enumerate(prefixes) if any(name.startswith(prefix) for name in attributes)]
    sh_arrays = [
        read_attribute(f"SH_DEGREE_{degree}_COEF_{index}", 3)[:, None]
        for degree in range(max(degrees, default=0) + 1)
        for index in range(2 * degree + 1)
    ]
    return decode_activated_arrays(
        means=means[rows],
        quats=np.roll(read_attribute("ROTATION", 4), 1, axis=1),
        scales=read_attribute("SCALE", 3),
        opacities=read_attribute("OPACITY", 1)[:, 0],
        sh_arrays=sh_arrays,
    )
