"""glTF files, encoded independently of the reader."""

import json
import math
import struct

import numpy as np

EXTENSION = "KHR_gaussian_splatting"
COMPONENT_TYPES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}


def create_attributes(splats):
    attributes = {"ROTATION": splats.quats[:, [1, 2, 3, 0]], "SCALE": splats.scales, "OPACITY": splats.opacities}
    for index in range(splats.sh.shape[1]):
        degree = math.isqrt(index)
        attributes[f"SH_DEGREE_{degree}_COEF_{index - degree**2}"] = splats.sh[:, index]
    return {"POSITION": splats.means} | {f"{EXTENSION}:{name}": values for name, values in attributes.items()}


def create_gltf(attributes, **extension_fields):
    """Return a document and its buffer, in which the attributes are interleaved. Integers are normalised."""
    count = len(attributes["POSITION"])
    columns = [np.ascontiguousarray(values).reshape(count, -1) for values in attributes.values()]
    accessors = []
    stride = 0
    for column in columns:
        accessors.append(
            {
                "bufferView": 0,
                "byteOffset": stride,
                "componentType": COMPONENT_TYPES[column.dtype.name],
                "normalized": column.dtype.kind != "f",
                "count": count,
                "type": {1: "SCALAR", 3: "VEC3", 4: "VEC4"}[column.shape[1]],
            }
        )
        stride += column[0].nbytes
    buffer = bytes(8) + np.hstack([column.view(np.uint8) for column in columns]).tobytes()
    primitive = {
        "mode": 0,
        "attributes": {name: index for index, name in enumerate(attributes)},
        "extensions": {EXTENSION: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"} | extension_fields},
    }
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": [{"buffer": 0, "byteOffset": 8, "byteLength": len(buffer) - 8, "byteStride": stride}],
        "buffers": [{"byteLength": len(buffer)}],
    }
    return document, buffer


def encode_glb(document, buffer):
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(buffer), b"BIN\0") + buffer
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks
