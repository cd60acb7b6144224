"""Storage of rendered images on the device where their consumer reads them."""

from functools import cached_property

import numpy as np
import torch


class ImageBuffer:
    """A fixed number of RGB images, allocated on first use. Every tensor that it returns is a new one.

    Args:
        capacity: Number of images.
        image_size: Their height and width.
        render_device: Device of the rendered frames.
        on_device: Whether the output device is `render_device`. Otherwise it is the host.
    """

    def __init__(
        self, capacity: int, image_size: tuple[int, int], render_device: torch.device, *, on_device: bool
    ) -> None:
        self._shape = (capacity, *image_size, 3)
        self._on_device = on_device
        self._output_device = render_device if on_device else torch.device("cpu")

    def copy_to_output_device(self, frames: torch.Tensor) -> torch.Tensor:
        """Return rendered `frames` on the output device, without a copy if they are already there."""
        if self._on_device or frames.is_cpu:
            return frames
        # Pinned memory takes one direct copy, and torch reuses the block only after its last reference is dropped.
        return torch.empty(frames.shape, dtype=frames.dtype, pin_memory=True).copy_(frames)

    def write_images(self, indices: np.ndarray, images: torch.Tensor) -> None:
        """Store (N, H, W, 3) rendered images at (N,) distinct indices."""
        self._images.index_copy_(0, self._to_tensor(indices), self.copy_to_output_device(images))

    def read_images(self, indices: np.ndarray) -> torch.Tensor:
        """Return a (N, H, W, 3) copy of the images at (N,) indices."""
        return self._images.index_select(0, self._to_tensor(indices))

    def _to_tensor(self, indices: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(indices).to(self._output_device, non_blocking=True)

    @cached_property
    def _images(self) -> torch.Tensor:
        return torch.empty(self._shape, dtype=torch.uint8, device=self._output_device)
