"""Allocation of the tensors that a renderer returns."""

import math
from contextlib import suppress
from typing import NamedTuple

import torch

MAX_PREALLOCATED_PIXELS = 1 << 21  # A larger batch takes so long to render that its allocation is negligible.

type Images = tuple[torch.Tensor | None, torch.Tensor]


class _Request(NamedTuple):
    """Everything that determines whether preallocated tensors can serve a call."""

    shape: tuple[int, int, int]
    has_rgb: bool
    stream: torch.Stream | None  # PyTorch's allocator ties memory to the stream on which it was allocated.
    is_inference_mode: bool  # Autograd rejects tensors that were allocated in this mode.


class ImageAllocator:
    """Allocates new output tensors on `device`. It is not thread-safe.

    With one camera, two allocations take a tenth of a GPU's frame time. The tensors of the next call can therefore be
    allocated while the host waits for the GPU.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._last_request: _Request | None = None
        self._next_images: Images | None = None

    def allocate_images(self, shape: tuple[int, int, int], has_rgb: bool) -> Images:
        """Return uninitialised uint8 RGB, or None unless `has_rgb`, and float32 depth, for the `shape` (B, H, W)."""
        stream = torch.accelerator.current_stream(self._device.index) if self._device.index is not None else None
        request = _Request(shape, has_rgb, stream, torch.is_inference_mode_enabled())
        images = self._next_images if request == self._last_request else None
        self._last_request = request
        self._next_images = None
        return images or self._create_images(request)

    def preallocate_images(self) -> None:
        """Prepare for a repetition of the last call of `allocate_images`, if its images are small and on a GPU."""
        request = self._last_request
        if request is None or request.stream is None or self._next_images is not None:
            return
        if math.prod(request.shape) <= MAX_PREALLOCATED_PIXELS:
            with suppress(torch.OutOfMemoryError):
                self._next_images = self._create_images(request)

    def _create_images(self, request: _Request) -> Images:
        return create_images(request.shape, request.has_rgb, self._device)


def create_images(shape: tuple[int, int, int], has_rgb: bool, device: torch.device) -> Images:
    """Return uninitialised uint8 RGB, or None unless `has_rgb`, and float32 depth, for the `shape` (B, H, W)."""
    rgb = torch.empty((*shape, 3), dtype=torch.uint8, device=device) if has_rgb else None
    return rgb, torch.empty(shape, dtype=torch.float32, device=device)


def slice_images(images: Images, start: int, stop: int) -> Images:
    """Return the rows from `start` to `stop` of a batch, without a copy."""
    rgb, depth = images
    if stop - start == len(depth):
        return images
    return None if rgb is None else rgb[start:stop], depth[start:stop]
