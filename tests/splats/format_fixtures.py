"""Minimal SPZ and SOG files, encoded independently of the readers."""

import gzip
import io
import json
import struct

from PIL import Image


def create_spz(version=3, count=2, flags=0):
    """Return a gzipped SPZ file with the data of two Gaussians of degree 0, whatever `count` it declares."""
    sh_degree = 0
    fractional_bits = 12
    header = struct.pack("<4sIIBBBB", b"NGSP", version, count, sh_degree, fractional_bits, flags, 0)
    return gzip.compress(header + bytes(range(40)))


def create_sog_members(**metadata_overrides):
    """Return the files, by name, of a version 1 SOG with one Gaussian."""
    metadata = {
        "means": {"shape": [1, 3], "mins": [-1, -1, -1], "maxs": [1, 1, 1], "files": ["low.webp", "high.webp"]},
        "scales": {"mins": [-2, -2, -2], "maxs": [0, 0, 0], "files": ["low.webp"]},
        "quats": {"files": ["quats.webp"]},
        "sh0": {"mins": [0, 0, 0, -4], "maxs": [1, 1, 1, 0], "files": ["low.webp"]},
    }
    return {
        "meta.json": json.dumps(metadata | metadata_overrides).encode(),
        "low.webp": _encode_pixel((0, 255, 255, 255)),
        "high.webp": _encode_pixel((0, 255, 255, 255)),
        "quats.webp": _encode_pixel((128, 128, 128, 253)),
    }


def _encode_pixel(rgba):
    buffer = io.BytesIO()
    Image.new("RGBA", (1, 1), rgba).save(buffer, "WEBP", lossless=True, exact=True)
    return buffer.getvalue()
