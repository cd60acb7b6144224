"""NVIDIA's NuRec volume, as Wanderland's USDZ files contain it: a gzipped msgpack map of float16 tensors."""

import gzip
import zlib
from typing import Any, NamedTuple

import msgpack
import numpy as np

from wandersplat.splats.activation import (
    SH_DEGREE_ADVICE,
    STANDARD_EXPORT_ADVICE,
    RawGaussians,
    convert_to_raw,
    decode_splats,
    validate_decompressed_size,
    validate_gaussian_count,
)
from wandersplat.splats.external_files import ExternalFiles
from wandersplat.splats.gaussians import SH_COUNTS, Splats
from wandersplat.splats.usd import Asset, Prim, is_particle_field
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError

VOLUME_ASSET_TYPE = "OmniNuRecFieldAsset"

_TENSOR_PREFIX = ".gaussians_nodes.gaussians."
_DTYPE_BY_PRECISION = {16: "<f2", 32: "<f4"}
# The model configuration of standard 3DGS, which is the only one that the renderer reproduces.
_STANDARD_ACTIVATIONS = {"density_activation": "sigmoid", "scale_activation": "exp", "rotation_activation": "normalize"}
_STANDARD_KERNEL = {"density_kernel_planar": False, "density_kernel_degree": 2}

_GZIP_CHUNK_BYTES = 1 << 17  # A chunk decompresses to at most about 1,000 times this size.
_MAX_CONTAINER_LENGTH = 1 << 16  # of a msgpack array or map
_PAYLOAD_ERRORS = (AttributeError, LookupError, OverflowError, TypeError, ValueError, msgpack.UnpackException)


class NurecVolume(NamedTuple):
    """The location of a NuRec payload."""

    prim: Prim  # The volume prim, which has the Gaussians' transform.
    source: ZipArchive | ExternalFiles
    member_name: str


def find_nurec_volume(prims: list[Prim]) -> NurecVolume:
    """Return the only NuRec volume among the prims of a stage.

    Raises:
        FormatError: If the stage has no volume or several, or has Gaussians in another schema.
    """
    volumes = set()
    for prim in prims:
        if prim.type != VOLUME_ASSET_TYPE or prim.parent is None:
            continue
        asset = prim.get("filePath")
        if isinstance(asset, Asset):
            layer = prim.find_defining_layer("filePath")
            volumes.add(NurecVolume(prim.parent, layer.source, layer.resolve_path(asset.file_path)))
    if any(map(is_particle_field, prims)):
        if volumes:
            raise FormatError("has both a NuRec volume and a ParticleField. Export the scene as one of the two.")
        raise FormatError("stores a ParticleField, so it is a scan. Create its episodes with `wandersplat episodes`.")
    if not volumes:
        raise FormatError("is a USD stage with no Gaussians (no NuRec volume or ParticleField). Pass a 3DGS export.")
    if len(volumes) > 1:
        raise FormatError(f"has {len(volumes)} NuRec volumes; only one is supported. Export the scene as one volume.")
    return volumes.pop()


def read_nurec(volume: NurecVolume) -> Splats:
    """Decode a volume's Gaussians in their stored frame, without the transform of its prim.

    Raises:
        FormatError: If the payload is corrupt, or its model is not standard 3DGS.
    """
    try:
        content = msgpack.unpackb(
            _decompress_payload(volume), max_array_len=_MAX_CONTAINER_LENGTH, max_map_len=_MAX_CONTAINER_LENGTH
        )
        layers = content["nre_data"]["config"]["layers"]
        state_dict = content["nre_data"]["state_dict"]
        _validate_model(layers)
        count = int(state_dict[_TENSOR_PREFIX + "positions.shape"][0])
        validate_gaussian_count(count)
        dtype = _DTYPE_BY_PRECISION[layers["gaussians"]["precision"]]
        means = _get_tensor(state_dict, "positions", dtype, count, 3)
        quats = _get_tensor(state_dict, "rotations", dtype, count, 4)
        log_scales = _get_tensor(state_dict, "scales", dtype, count, 3)
        opacity_logits = _get_tensor(state_dict, "densities", dtype, count, 1)
        sh_dc = _get_tensor(state_dict, "features_albedo", dtype, count, 3)
        stored_rest_count = state_dict[_TENSOR_PREFIX + "features_specular.shape"][1]
        sh_rest = _get_tensor(state_dict, "features_specular", dtype, count, stored_rest_count)
        degree = int.from_bytes(state_dict[_TENSOR_PREFIX + "n_active_features"], "little")
    except _PAYLOAD_ERRORS as error:
        cause = f"{type(error).__name__}: {str(error)[:80]}"
        raise FormatError(
            f"member {volume.member_name} is not a known NuRec payload ({cause}). {CORRUPT_FILE_ADVICE}"
        ) from None
    if degree >= len(SH_COUNTS) or 3 * (SH_COUNTS[degree] - 1) > sh_rest.shape[1]:
        raise FormatError(f"its SH degree exceeds 3, or exceeds that of its stored coefficients. {SH_DEGREE_ADVICE}")
    rest_count = 3 * (SH_COUNTS[degree] - 1)

    def decode_block(rows: slice, output: RawGaussians) -> None:
        output.means[:] = means[rows]
        output.quats[:] = quats[rows]
        output.log_scales[:] = log_scales[rows]
        output.opacity_logits[:] = opacity_logits[rows, 0]
        flat_sh = output.sh.reshape(len(output.sh), -1)
        flat_sh[:, :3] = sh_dc[rows]
        flat_sh[:, 3:] = sh_rest[rows, :rest_count]

    return decode_splats(count, SH_COUNTS[degree], decode_block)


def pack_nurec(splats: Splats) -> bytes:
    """Encode Gaussians as a NuRec payload, with values rounded to float16.

    Raises:
        InputError: If a mean is outside the range of float16.
    """
    if (np.abs(splats.means) > np.finfo(np.float16).max).any():
        raise InputError("Splats.means exceeds 65,504, the float16 maximum of a USDZ. Move the scene near the origin.")
    raw = convert_to_raw(splats)
    count, sh_count, _ = splats.sh.shape
    max_rest_count = SH_COUNTS[-1] - 1
    sh_rest = np.zeros((count, max_rest_count, 3), "<f2")  # The tensor always has the size of degree 3.
    sh_rest[:, : sh_count - 1] = raw.sh[:, 1:]
    tensors = {
        "positions": raw.means,
        "rotations": raw.quats,
        "scales": raw.log_scales,
        "densities": raw.opacity_logits[:, None],
        "extra_signal": np.empty((count, 0)),
        "features_albedo": raw.sh[:, 0],
        "features_specular": sh_rest.reshape(count, 3 * max_rest_count),
    }

    state_dict: dict[str, Any] = {"._extra_state": {"obj_track_ids": {"gaussians": []}}}
    for name, tensor in tensors.items():
        state_dict[_TENSOR_PREFIX + name] = tensor.astype("<f2", copy=False).tobytes()
    degree = SH_COUNTS.index(sh_count)
    state_dict[_TENSOR_PREFIX + "n_active_features"] = degree.to_bytes(8, "little")
    for name, tensor in tensors.items():
        state_dict[f"{_TENSOR_PREFIX}{name}.shape"] = list(tensor.shape)
    state_dict[_TENSOR_PREFIX + "n_active_features.shape"] = []

    particle_config = {**_STANDARD_KERNEL, "density_kernel_min_response": 0.0113, "radiance_sph_degree": 3}
    layer_config = {"name": "sh-gaussians", **_STANDARD_ACTIVATIONS, "precision": 16, "particle": particle_config}
    config = {"name": "gaussians_primitive", "layers": {"gaussians": layer_config}, "renderer": {"name": "3dgut-nrend"}}
    content = {"version": "0.2.576", "model": "nre", "config": config, "state_dict": state_dict}
    return gzip.compress(msgpack.packb({"nre_data": content}), compresslevel=0, mtime=0)


def _decompress_payload(volume: NurecVolume) -> memoryview:
    """Decompress the payload in chunks, so that the archive's decompression limit applies before memory runs out."""
    compressed = volume.source.get_member_view(volume.member_name)
    decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)  # gzip
    # NumPy requests huge pages, which makes this much faster than `bytes`. Published scenes use compression level 0,
    # so the buffer does not have to grow for them.
    buffer = np.empty(len(compressed), np.uint8)
    size_bytes = 0
    for start in range(0, len(compressed), _GZIP_CHUNK_BYTES):
        try:
            chunk = decompressor.decompress(compressed[start : start + _GZIP_CHUNK_BYTES])
        except zlib.error as error:
            raise FormatError(f"member {volume.member_name} is corrupt ({error}). {CORRUPT_FILE_ADVICE}") from None
        end = size_bytes + len(chunk)
        if isinstance(volume.source, ZipArchive):
            volume.source.consume_budget(len(chunk))
        else:
            validate_decompressed_size(end, len(compressed))
        if end > len(buffer):
            buffer = np.pad(buffer[:size_bytes], (0, end))
        buffer[size_bytes:end] = np.frombuffer(chunk, np.uint8)
        size_bytes = end
        if decompressor.eof:
            return buffer[:size_bytes].data
    raise FormatError(f"member {volume.member_name} is truncated. {CORRUPT_FILE_ADVICE}")


def _validate_model(layers: dict[str, Any]) -> None:
    if list(layers) != ["gaussians"]:
        layer_names = str(list(layers))[:80]
        raise FormatError(f"has the NuRec layers {layer_names}; expected only 'gaussians'. {STANDARD_EXPORT_ADVICE}")
    _validate_model_fields(layers["gaussians"], _STANDARD_ACTIVATIONS)
    _validate_model_fields(layers["gaussians"]["particle"], _STANDARD_KERNEL)


def _validate_model_fields(config: dict[str, Any], expected_values: dict[str, Any]) -> None:
    for key, expected_value in expected_values.items():
        value = config.get(key, expected_value)
        if value != expected_value:
            raise FormatError(f"has {key} {str(value)[:40]}; expected {expected_value}. {STANDARD_EXPORT_ADVICE}")


def _get_tensor(state_dict: dict[str, Any], name: str, dtype: str, row_count: int, column_count: int) -> np.ndarray:
    """Return a (row_count, column_count) view of a stored tensor, after checking its declared and actual size."""
    values = np.frombuffer(state_dict[_TENSOR_PREFIX + name], dtype)
    declared_shape = state_dict[f"{_TENSOR_PREFIX}{name}.shape"]
    if declared_shape != [row_count, column_count] or len(values) != row_count * int(column_count):
        raise FormatError(f"tensor {name} does not hold {row_count:,} x {column_count} values. {CORRUPT_FILE_ADVICE}")
    return values.reshape(row_count, column_count)
