"""A scene in GPU memory, in the format that the kernels read."""

import math

import numpy as np
import torch

from wandersplat.render.gpu.kernels import formats
from wandersplat.render.modes import RenderMode
from wandersplat.render.packing import SOURCE_INDEX_FIELD, convert_to_tensor, pack_scene
from wandersplat.splats import Splats

SH_UPLOAD_BATCH_SIZE = 1 << 20  # Gaussians whose float32 coefficients are on the GPU at the same time
HALVES_PER_VECTOR = 8  # float16 values in one 16-byte load


class GpuScene:
    """A packed scene and its float16 spherical harmonics on `device`.

    Attributes:
        descriptor_fields: (SCENE_FIELD_COUNT,) int64 addresses and counts, in the order that `kernels.formats` defines.
            The addresses are valid while this object exists.
    """

    def __init__(self, splats: Splats, device: torch.device, render_mode: RenderMode) -> None:
        packed_scene = pack_scene(splats, device, render_mode)
        sh_vector_count = math.ceil(splats.sh.shape[1] * 3 / HALVES_PER_VECTOR)
        source_sh = torch.cat([_upload_sh(sh, sh_vector_count, device) for sh in (splats.sh, packed_scene.coarse_sh)])
        source_indices = packed_scene.gaussians.view(torch.int32)[:, SOURCE_INDEX_FIELD].flatten()
        sh = source_sh.index_select(0, source_indices)
        field_count, group_count = packed_scene.groups.shape
        groups = packed_scene.groups.new_zeros(group_count, formats.GROUP_WORDS.value)
        groups[:, :field_count] = packed_scene.groups.T  # One lane loads all the fields of a group.
        self._tensors = (packed_scene.gaussians, packed_scene.clusters, groups, sh)
        addresses = [tensor.data_ptr() for tensor in self._tensors]
        self.descriptor_fields = np.array([*addresses, group_count, sh_vector_count])


def _upload_sh(sh: np.ndarray, vector_count: int, device: torch.device) -> torch.Tensor:
    """Convert (N, K, 3) coefficients to (N, vector_count * HALVES_PER_VECTOR) float16, padded with zeros."""
    device_sh = torch.zeros(len(sh), vector_count * HALVES_PER_VECTOR, dtype=torch.float16, device=device)
    float16_max = torch.finfo(torch.float16).max
    for start in range(0, len(sh), SH_UPLOAD_BATCH_SIZE):
        rows = slice(start, start + SH_UPLOAD_BATCH_SIZE)
        coefficients = convert_to_tensor(sh[rows], device).flatten(1)
        device_sh[rows, : coefficients.shape[1]] = coefficients.clamp(-float16_max, float16_max)
    return device_sh
