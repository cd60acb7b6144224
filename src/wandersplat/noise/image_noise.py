"""The noise pass over a batch of rendered images, on their device."""

from collections.abc import Callable

import numpy as np
import torch

from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.noise.structs import Effects


class ImageNoise:
    """Applies one camera's noise. An image's result is bit-identical in every batch.

    Args:
        config: The noise.
        device: The device of the images.
        flow_table: The result of `parameters.compute_flow_table`. Only motion blur needs it.
    """

    def __init__(self, config: CameraNoiseConfig, device: torch.device, flow_table: np.ndarray | None) -> None:
        self.config = config
        self._device = device
        self._changes_rgb = config.changes_rgb
        self._changes_depth = config.changes_depth
        self._has_blur = config.motion_blur_s > 0
        self._is_resampled = config.jitters_intrinsics
        self._flow_table = torch.from_numpy(np.zeros(1, np.float32) if flow_table is None else flow_table).to(device)
        self._no_rgb = torch.empty(0, dtype=torch.uint8, device=device)
        self._run_noise_pass = _import_noise_pass(device)

    def upload_parameters(self, parameters: np.ndarray) -> torch.Tensor:
        """Return the rows of `parameters.create_view_parameters` on the device, without waiting for it."""
        return torch.from_numpy(parameters).to(self._device, non_blocking=True)

    def apply_noise(
        self, parameters: torch.Tensor, rgb: torch.Tensor | None, depth: torch.Tensor, *, needs_depth: bool = True
    ) -> tuple[torch.Tensor | None, torch.Tensor]:
        """Return the noisy RGB and depth. The inputs are not modified, and one that has no noise is returned itself.

        Args:
            parameters: (B, F) rows from `upload_parameters`.
            rgb: (B, H, W, 3) uint8, or None.
            depth: (B, H, W) float32 in metres, which motion blur also reads.
            needs_depth: If False, the depth is returned without noise.
        """
        has_rgb = rgb is not None and self._changes_rgb
        has_depth = needs_depth and self._changes_depth
        if not (has_rgb or has_depth) or not len(depth):
            return rgb, depth
        source_rgb = rgb.contiguous() if has_rgb and rgb is not None else self._no_rgb
        source_depth = depth.contiguous()
        noisy_rgb = torch.empty_like(source_rgb) if has_rgb else source_rgb
        noisy_depth = torch.empty_like(source_depth) if has_depth else source_depth
        effects = Effects(has_rgb, has_depth, self._has_blur, self._is_resampled)
        self._run_noise_pass(parameters, effects, source_rgb, source_depth, self._flow_table, noisy_rgb, noisy_depth)
        return noisy_rgb if has_rgb else rgb, noisy_depth


def _import_noise_pass(device: torch.device) -> Callable[..., None]:
    # The imports are local because Triton need not be installed on a machine without a GPU.
    if device.type == "cuda":
        from wandersplat.noise import gpu_kernel

        return gpu_kernel.run_noise_pass
    from wandersplat.noise import cpu_kernel

    return cpu_kernel.run_noise_pass
