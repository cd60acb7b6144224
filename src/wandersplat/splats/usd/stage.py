"""Composition of the layers of a USDZ package, or of a directory, into a stage of prims."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from wandersplat.splats.external_files import ExternalFiles
from wandersplat.splats.transforms import convert_quat_to_matrix
from wandersplat.splats.usd.binary_layer import BINARY_SIGNATURE, parse_binary_layer
from wandersplat.splats.usd.text_parser import (
    FLATTEN_ADVICE,
    MAX_NESTING_DEPTH,
    Asset,
    PrimSpec,
    convert_to_list,
    parse_layer,
)
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

MAX_COMPOSED_SPECS = 50_000  # References can multiply the prims of a small file exponentially.

_UNSUPPORTED_ARCS = ("subLayers", "inherits", "specializes", "relocates", "delete references", "delete payload")
LAYER_SUFFIXES = (".usda", ".usd", ".usdc")
_ROTATION_PLANE_BY_AXIS = {"X": [1, 2], "Y": [2, 0], "Z": [0, 1]}


class Layer(NamedTuple):
    """A parsed layer, which is the member `name` of `source`."""

    source: ZipArchive | ExternalFiles
    name: str
    root_spec: PrimSpec

    def resolve_path(self, asset_path: str) -> str:
        """Return the member that an asset path in this layer names. No file outside `source` is opened."""
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.name), asset_path))


class Opinion(NamedTuple):
    """One layer's contribution to a prim."""

    layer: Layer
    spec: PrimSpec


@dataclass(frozen=True, eq=False)
class Prim:
    """A composed prim.

    Attributes:
        path: The prim's path in the stage, such as `/World/Mesh`.
        parent: The parent prim, which is None only for the pseudo-root.
        opinions: The specs that define the prim, strongest first.
    """

    path: str
    parent: Prim | None
    opinions: list[Opinion]

    @property
    def type(self) -> str:
        """The prim's type name, such as `Mesh`, or "" if it has none."""
        return next((spec.type_name for _, spec in self.opinions if spec.type_name), "")

    def get(self, name: str, default: Any = None) -> Any:
        """Return the strongest value of a property, or `default` if it has none.

        Raises:
            FormatError: If the property has time samples.
        """
        if any(f"{name}.timeSamples" in spec.properties for _, spec in self.opinions):
            raise FormatError(f"{self.path}.{name} is animated, which is not supported. Export a static scene.")
        return next((spec.properties[name] for _, spec in self.opinions if name in spec.properties), default)

    def find_defining_layer(self, property_name: str) -> Layer:
        """Return the layer with the strongest value of a property, which must exist."""
        return next(layer for layer, spec in self.opinions if property_name in spec.properties)

    def has_schema(self, name: str) -> bool:
        """Return whether an API schema, such as `PhysicsCollisionAPI`, is applied to the prim."""
        return any(name in convert_to_list(spec.metadata.get("apiSchemas")) for _, spec in self.opinions)

    def compute_stage_transform(self) -> np.ndarray:
        """Return the (4, 4) transform from the prim's frame to the stage's, for column vectors.

        Raises:
            FormatError: If a transform operation of the prim or of an ancestor is invalid or animated.
        """
        transform = self.parent.compute_stage_transform() if self.parent else np.eye(4)
        for operation in convert_to_list(self.get("xformOpOrder")):
            if operation == "!resetXformStack!":
                transform = np.eye(4)
                continue
            try:
                with np.errstate(all="ignore"):
                    transform = transform @ self._evaluate_xform_op(operation)
            except (AttributeError, IndexError, TypeError, ValueError):
                raise FormatError(
                    f"{self.path} has an invalid transform {str(operation)[:80]!r}. {CORRUPT_FILE_ADVICE}"
                ) from None
        return transform

    def _evaluate_xform_op(self, operation: str) -> np.ndarray:
        """Return the matrix of an entry of xformOpOrder, such as `!invert!xformOp:translate:pivot`."""
        property_name = operation.removeprefix("!invert!")
        operation_type = property_name.split(":")[1]
        matrix = _create_xform_matrix(operation_type, np.array(self.get(property_name), float))
        return np.linalg.inv(matrix) if operation.startswith("!invert!") else matrix


def compose_stage(archive: ZipArchive) -> list[Prim]:
    """Compose the stage of a USDZ package, following its references and payloads.

    Returns:
        Every defined and active prim, in depth-first order with parents before their children.

    Raises:
        FormatError: If a layer is missing or invalid, uses an unsupported feature, or exceeds a size limit.
    """
    return _compose_root_layer(_open_root_layer(archive))


def compose_bare_stage(files: ExternalFiles, name: str, data: memoryview) -> list[Prim]:
    """Like `compose_stage`, for the layer with the content `data` that is the file `name` among `files`."""
    files.size_bytes += len(data)
    return _compose_root_layer(_parse_layer(files, name, data))


def _compose_root_layer(root_layer: Layer) -> list[Prim]:
    composer = _StageComposer()
    root_opinions = composer.expand_references(Opinion(root_layer, root_layer.root_spec), depth=0)
    pseudo_root = Prim(path="", parent=None, opinions=root_opinions)
    return composer.compose_descendants(pseudo_root, depth=0)


class _StageComposer:
    """Holds the layer cache and the size limit of one composition."""

    def __init__(self) -> None:
        self._open_layer = cache(_open_layer)
        self._spec_count = 0

    def expand_references(self, opinion: Opinion, depth: int) -> list[Opinion]:
        """Return `opinion`, followed recursively by those that it references, strongest first."""
        self._spec_count += 1
        if depth > MAX_NESTING_DEPTH or self._spec_count > MAX_COMPOSED_SPECS:
            raise FormatError(
                f"its references form a cycle, or exceed the limits of {MAX_NESTING_DEPTH} levels and "
                f"{MAX_COMPOSED_SPECS:,} prims. {CORRUPT_FILE_ADVICE}"
            )
        layer = opinion.layer
        metadata = opinion.spec.metadata
        for arc in _UNSUPPORTED_ARCS:
            if metadata.get(arc) or layer.root_spec.metadata.get(arc):
                raise FormatError(f"layer {layer.name} uses {arc}, which is not supported. {FLATTEN_ADVICE}")

        opinions = [opinion]
        for asset in convert_to_list(metadata.get("references")) + convert_to_list(metadata.get("payload")):
            if not isinstance(asset, Asset):
                raise FormatError(f"layer {layer.name} has an invalid reference. {CORRUPT_FILE_ADVICE}")
            target_layer = layer
            if asset.file_path:
                target_layer = self._open_layer(layer.source, layer.resolve_path(asset.file_path))
            target = Opinion(target_layer, _find_spec(target_layer, asset.prim_path))
            opinions += self.expand_references(target, depth + 1)
        return opinions

    def compose_descendants(self, parent: Prim, depth: int) -> list[Prim]:
        """Return the defined and active prims below `parent`, in depth-first order."""
        opinions_by_name: dict[str, list[Opinion]] = {}
        for layer, spec in parent.opinions:
            for name, child_spec in spec.children.items():
                child_opinions = self.expand_references(Opinion(layer, child_spec), depth)
                opinions_by_name.setdefault(name, []).extend(child_opinions)

        prims = []
        for name, opinions in opinions_by_name.items():
            specifier = next((spec.specifier for _, spec in opinions if spec.specifier != "over"), "over")
            is_active = next((spec.metadata["active"] for _, spec in opinions if "active" in spec.metadata), True)
            if specifier == "def" and is_active:
                prim = Prim(f"{parent.path}/{name}", parent, opinions)
                prims.append(prim)
                prims += self.compose_descendants(prim, depth + 1)
        return prims


def _open_root_layer(archive: ZipArchive) -> Layer:
    # In a USDZ it is the first member, but other files may precede it in an archive that was zipped again.
    layer_names = [name for name in archive.names if name.lower().endswith(LAYER_SUFFIXES)]
    if not layer_names:
        raise FormatError(
            "is a ZIP archive with no USD layer, so it is not a USDZ. If it contains a scene, extract it."
        )
    return _open_layer(archive, layer_names[0])


def _open_layer(source: ZipArchive | ExternalFiles, name: str) -> Layer:
    archive = source if isinstance(source, ZipArchive) else None
    if name.lower().endswith(".usdz"):
        return _open_root_layer(ZipArchive(source.get_member_view(name), parent=archive))
    # A layer has no checksum of its own, so that of the archive is verified.
    return _parse_layer(source, name, archive.read(name) if archive else source.get_member_view(name))


def _parse_layer(source: ZipArchive | ExternalFiles, name: str, data: memoryview | bytes) -> Layer:
    if data[: len(BINARY_SIGNATURE)] != BINARY_SIGNATURE:
        return Layer(source, name, parse_layer(name, bytes(data)))
    path = source.directory / name if isinstance(source, ExternalFiles) else None
    return Layer(source, name, parse_binary_layer(name, data, path))


def _find_spec(layer: Layer, prim_path: str) -> PrimSpec:
    """Return the spec at `prim_path`, or the layer's default prim if the path is empty."""
    prim_path = prim_path or str(layer.root_spec.metadata.get("defaultPrim", ""))
    spec = layer.root_spec
    for name in prim_path.strip("/").split("/"):
        if name not in spec.children:
            raise FormatError(f"layer {layer.name} lacks the referenced prim {prim_path[:80]!r}. {FLATTEN_ADVICE}")
        spec = spec.children[name]
    return spec


def _create_xform_matrix(operation_type: str, value: np.ndarray) -> np.ndarray:
    """Return the (4, 4) matrix of one transform operation, for column vectors."""
    if operation_type == "transform":
        return value.reshape(4, 4).T  # USD uses row vectors.
    matrix = np.eye(4)
    if operation_type == "translate":
        matrix[:3, 3] = value.reshape(3)
    elif operation_type == "scale":
        matrix[:3, :3] = np.diag(value.reshape(3))
    elif operation_type == "orient":
        matrix[:3, :3] = convert_quat_to_matrix(value.reshape(4))
    elif re.fullmatch("rotate([XYZ]|[XYZ]{3})", operation_type):
        # The name gives the order of application. The angles are always listed as X, Y, Z, in degrees.
        axes = operation_type.removeprefix("rotate")
        angles_rad = dict(zip(sorted(axes), np.radians(value).reshape(len(axes)), strict=True))
        for axis in axes:
            cos_angle = np.cos(angles_rad[axis])
            sin_angle = np.sin(angles_rad[axis])
            plane = _ROTATION_PLANE_BY_AXIS[axis]
            matrix[plane] = np.array([[cos_angle, -sin_angle], [sin_angle, cos_angle]]) @ matrix[plane]
    else:
        raise ValueError(f"unknown transform operation {operation_type}")
    return matrix
