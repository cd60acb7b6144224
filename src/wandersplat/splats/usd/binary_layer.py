"""Reading of binary (.usdc) layers with usd-core, into the specs that the text parser produces.

usd-core only decodes the one layer. It composes no stage, so it opens no file that the layer references.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.splats.usd.text_parser import (
    FLATTEN_ADVICE,
    MAX_NESTING_DEPTH,
    Asset,
    BinaryArray,
    PrimSpec,
)
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

BINARY_SIGNATURE = b"PXR-USDC"
BINARY_SUFFIXES = (".usd", ".usdc")  # usd-core selects its reader by the suffix.
MAX_SPECS = 50_000

_LIST_ARC_KEYS = {"inheritPaths": "inherits", "specializes": "specializes", "relocates": "relocates"}


def parse_binary_layer(name: str, data: memoryview | bytes, path: Path | None = None) -> PrimSpec:
    """Decode the layer `name`, and return its root spec.

    Args:
        name: The layer's name, for error messages.
        data: Its content.
        path: A file that holds `data`, if there is one. Otherwise a temporary file is written for usd-core.

    Raises:
        FormatError: If usd-core is not installed, or the layer is corrupt, has variants or exceeds a size limit.
    """
    try:
        from pxr import Sdf, Tf
    except ImportError:
        raise FormatError(
            f"layer {name} is binary USD, which needs usd-core: run `pip install 'wandersplat[usd]'`"
            + (" on Python 3.14, because usd-core has no build for later versions" * (sys.version_info >= (3, 15)))
            + ". Or export the scene as PLY or as text (.usda)."
        ) from None

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        if path is None or path.suffix not in BINARY_SUFFIXES or "[" in str(path):  # Brackets name a package member.
            path = Path(directory, "layer.usdc")
            try:
                path.write_bytes(data)
            except OSError as error:
                raise FormatError(
                    f"layer {name} cannot be copied to {directory} ({error.strerror}). Set TMPDIR to another directory."
                ) from None
        try:
            with Tf.DiagnosticTrap():
                layer = Sdf.Layer.OpenAsAnonymous(str(path))
                if not layer:
                    raise ValueError("usd-core cannot open it")
                return _LayerConverter(name).convert_layer(layer)
        except (Tf.ErrorException, AttributeError, ValueError, TypeError, RuntimeError, MemoryError):
            raise FormatError(
                f"layer {name} is binary USD that is truncated, corrupt or too new for usd-core. {CORRUPT_FILE_ADVICE}"
            ) from None


class _LayerConverter:
    """Holds the size limit of one conversion."""

    def __init__(self, layer_name: str) -> None:
        self._layer_name = layer_name
        self._spec_count = 0

    def convert_layer(self, layer: Any) -> PrimSpec:
        root = layer.pseudoRoot
        metadata = {key: root.GetInfo(key) for key in ("defaultPrim", "metersPerUnit") if root.HasInfo(key)}
        metadata["subLayers"] = list(layer.subLayerPaths)
        metadata["relocates"] = layer.HasRelocates()
        return PrimSpec(metadata=metadata, children=self._convert_children(root, depth=0))

    def _convert_children(self, parent: Any, depth: int) -> dict[str, PrimSpec]:
        return {child.name: self._convert_prim(child, depth + 1) for child in parent.nameChildren}

    def _convert_prim(self, prim: Any, depth: int) -> PrimSpec:
        self._spec_count += 1
        if depth > MAX_NESTING_DEPTH or self._spec_count > MAX_SPECS:
            raise FormatError(
                f"layer {self._layer_name} exceeds the limits of {MAX_NESTING_DEPTH} levels and {MAX_SPECS:,} prims. "
                "Merge its prims."
            )
        if len(prim.variantSets):
            raise FormatError(f"layer {self._layer_name} has variants, which are not supported. {FLATTEN_ADVICE}")
        properties: dict[str, Any] = {}
        for attribute in prim.attributes:
            if attribute.HasInfo("timeSamples"):
                properties[f"{attribute.name}.timeSamples"] = {}
            if attribute.HasDefaultValue():
                properties[attribute.name] = _convert_value(attribute.default)
        specifier = prim.specifier.displayName.lower()
        children = self._convert_children(prim, depth)
        return PrimSpec(specifier, prim.typeName, _convert_metadata(prim), properties, children)


def _convert_metadata(prim: Any) -> dict[str, Any]:
    metadata: dict[str, Any] = {name: True for key, name in _LIST_ARC_KEYS.items() if prim.HasInfo(key)}
    if prim.HasInfo("active"):
        metadata["active"] = prim.active
    if prim.HasInfo("apiSchemas"):
        metadata["apiSchemas"] = list(prim.GetInfo("apiSchemas").GetAppliedItems())
    for key in ("references", "payload"):
        if prim.HasInfo(key):
            arcs = prim.GetInfo(key)
            metadata[key] = [Asset(arc.assetPath, str(arc.primPath)) for arc in arcs.GetAppliedItems()]
            metadata[f"delete {key}"] = bool(arcs.deletedItems)
    return metadata


def _convert_value(value: Any) -> Any:
    """Return what the text parser returns for the same value, or None for a type that no reader uses."""
    from pxr import Gf, Sdf, Vt

    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Sdf.AssetPath):
        return Asset(value.path)
    if isinstance(value, Gf.Quatd | Gf.Quatf | Gf.Quath):
        return [value.real, *value.imaginary]
    if isinstance(value, Vt.TokenArray | Vt.StringArray):
        return list(value)
    try:
        values = np.asarray(memoryview(value))
    except TypeError:
        return None
    if not type(value).__name__.endswith("Array") or values.size == 0:
        return values.tolist()
    if isinstance(value, Vt.QuatdArray | Vt.QuatfArray | Vt.QuathArray):
        values = np.roll(values, 1, axis=1)  # The real part is last in memory, and first in text.
    return BinaryArray(values)
