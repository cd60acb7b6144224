"""Resampling of rendered pinhole views to the pixels of a lens, on the device that rendered them.

Colours are interpolated bilinearly. Depth must not be interpolated across an edge, which would give a point between
two surfaces. It is extrapolated from the nearest pixel instead, with the smaller of the two one-sided differences of
inverse depth on each axis, or with none if their signs differ. That is exact on a plane, where inverse depth is linear.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch

from wandersplat.render.image_allocator import Images
from wandersplat.render.lens.plan import Optics, create_lens_plan

MAX_CACHED_RESAMPLERS = 32


class Resampler:
    """The `LensPlan` of `optics`, with its tables on `device`. Threads may share it."""

    def __init__(self, optics: Optics, device: torch.device) -> None:
        plan = create_lens_plan(optics)
        self.view_camera = plan.view_camera
        self.camera_to_views = plan.camera_to_views
        self._device = device
        self._samples = torch.from_numpy(plan.samples).to(device)
        self._depth_scales = torch.from_numpy(plan.depth_scales).to(device)

    def resample_views(self, views: Images, outputs: Images, is_surface: bool) -> None:
        """Write the contiguous images of B cameras from those of their B * V views, which are ordered by camera.

        With `is_surface`, the first colour channel holds instance ids, which are copied from the nearest pixel.
        """
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                self.launch_gpu_kernel(views, outputs, is_surface)
        else:
            self._run_cpu_kernels(views, outputs, is_surface)

    def launch_gpu_kernel(self, views: Images, outputs: Images, is_surface: bool) -> None:
        """Run the Triton kernel of `resample_views` on the current stream."""
        from wandersplat.render.lens.gpu_kernel import BLOCK_SIZE, resample_views

        view_rgb, view_depths = views
        rgb, depths = outputs
        pixel_count = len(self._depth_scales)
        block_count = -(-pixel_count // BLOCK_SIZE)
        resample_views[(len(depths) * block_count,)](
            view_rgb,
            view_depths,
            self._samples,
            self._depth_scales,
            rgb,
            depths,
            self.view_camera.width,
            view_depths.numel() // len(depths),
            pixel_count,
            COLOR_SAMPLE_COUNT=0 if rgb is None or is_surface else len(self._samples),
            HAS_LABELS=is_surface,
            BLOCK=BLOCK_SIZE,
        )

    def _run_cpu_kernels(self, views: Images, outputs: Images, is_surface: bool) -> None:
        from wandersplat.render.lens.cpu_kernel import resample_colors, resample_depths, resample_labels

        camera_count = len(outputs[1])
        view_width = self.view_camera.width
        samples = self._samples.numpy()
        depth_scales = self._depth_scales.numpy()
        view_depths, depths = (images[1].numpy().reshape(camera_count, -1) for images in (views, outputs))
        channels = [rgb.numpy().reshape(camera_count, -1, 3) for rgb in (views[0], outputs[0]) if rgb is not None]
        resample_channels = resample_labels if is_surface else resample_colors

        def resample_camera(index: int) -> None:
            resample_depths(view_depths[index], view_width, samples, depth_scales, depths[index])
            if channels:
                resample_channels(channels[0][index], view_width, samples, channels[1][index])

        if camera_count == 1:
            return resample_camera(0)
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            list(executor.map(resample_camera, range(camera_count)))


@lru_cache(MAX_CACHED_RESAMPLERS)
def get_resampler(optics: Optics, device: torch.device) -> Resampler:
    """Return the cached resampler of `optics` on `device`."""
    return Resampler(optics, device)
