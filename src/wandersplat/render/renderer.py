"""The public renderer, which validates its arguments and calls the back end of its device."""

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from wandersplat.render.camera import Camera
from wandersplat.render.devices import resolve_device
from wandersplat.render.image_allocator import ImageAllocator, Images, create_images, slice_images
from wandersplat.render.instances import NO_SCENE, Instances
from wandersplat.render.lens.beams import Beams
from wandersplat.render.lens.plan import Optics
from wandersplat.render.lens.resampler import Resampler, get_resampler
from wandersplat.render.modes import RenderMode
from wandersplat.render.sky import Sky
from wandersplat.render.view_parameters import ANTIALIASED_INDEX, VIEW_SIZE, create_views, write_sky
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError

MAX_VIEW_PIXELS = 1 << 26  # Bounds the memory of the pinhole views that are rendered at once for resampling.


@dataclass(frozen=True, eq=False)
class Frames:
    """Rendered images, as new tensors on the renderer's device. Later calls never overwrite them.

    Attributes:
        rgb: (B, H, W, 3) uint8.
        depth: (B, H, W) float32 expected z in metres, and 0 where no Gaussian covers the pixel. It is the
            distance along the ray instead if the camera has `depth_is_range`.
    """

    rgb: torch.Tensor
    depth: torch.Tensor


@dataclass(frozen=True, eq=False)
class Surface:
    """The Gaussian at which each pixel's opacity reaches one half. Unlike blending, this never mixes two surfaces.

    Attributes:
        depth: (B, H, W) float32 z in metres at which the ray meets that Gaussian's plane, and 0 if there is none.
        instance_ids: (B, H, W) uint8: k + 1 if that Gaussian belongs to the camera's instance k, and otherwise 0.
    """

    depth: torch.Tensor
    instance_ids: torch.Tensor


class _Batch(NamedTuple):
    """The validated arguments of a call, for B cameras with P parts each."""

    part_poses: np.ndarray  # (B, P, 4, 4)
    part_indices: np.ndarray  # (B, P)
    background_rgb: tuple[float, float, float]
    sky: Sky | None  # It replaces `background_rgb`.
    has_rgb: bool
    is_surface: bool
    idle_callback: Callable[[], None]


class _Block(NamedTuple):
    """Consecutive rows of a batch that have the same intrinsics. An ideal pinhole has no resampler."""

    rows: range
    view_camera: Camera
    resampler: Resampler | None

    @property
    def view_count(self) -> int:
        return len(self.resampler.camera_to_views) if self.resampler else 1


class Backend(Protocol):
    """The rasterizer of one device type. `Renderer` serialises the calls of `set_scenes` and `render_views`."""

    def prepare_scene(self, splats: Splats) -> Any:
        """Convert a scene to the back end's format. Another thread may be rendering at the same time."""

    def set_scenes(self, scenes: Sequence[Any]) -> None:
        """Replace the scene pool by results of `prepare_scene`, with None at each unused index."""

    def render_views(
        self,
        views: np.ndarray,
        scene_indices: np.ndarray,
        rgb: torch.Tensor | None,
        depth: torch.Tensor,
        is_surface: bool,
        idle_callback: Callable[[], None],
    ) -> None:
        """Render at least one view, and return when the images are complete.

        Args:
            views: (B, P, VIEW_SIZE) float32 rows from `create_views`, for the P parts of each camera.
            scene_indices: (B, P) indices into the scene pool. That of an instance may be NO_SCENE.
            rgb: Contiguous (B, H, W, 3) uint8 output, or None to render only depth.
            depth: Contiguous (B, H, W) float32 output, in metres.
            is_surface: Whether to write the fields of `Surface` to `depth` and to the first channel of `rgb`.
            idle_callback: Called before each wait for the device.
        """


class Renderer:
    """Renders one scene, or a pool of scenes, from a batch of cameras. It is thread-safe.

    A camera's image is bit-identical in every batch.

    Args:
        splats: One scene, or several, which receive the scene indices 0, 1, and so on.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        render_mode: `antialiased` approximates the mean over each pixel's area, and merges Gaussians that a camera
            cannot resolve. `classic` gives the images of 3DGS and of gsplat's classic mode.
        memory_budget_bytes: The limit on a GPU's working memory, which excludes the scenes and the returned frames.
            It is exceeded only if a single camera needs more.

    Raises:
        InputError: If `device` is unavailable, or `render_mode` or a scene is invalid.
    """

    def __init__(
        self,
        splats: Splats | Sequence[Splats] = (),
        device: str | torch.device = "auto",
        *,
        render_mode: RenderMode = "antialiased",
        memory_budget_bytes: int = 4 << 30,
    ) -> None:
        if render_mode not in get_args(RenderMode):
            raise InputError(f"render_mode is {render_mode!r}; expected {' or '.join(get_args(RenderMode))}.")
        self.render_mode = render_mode
        self.device = resolve_device(device)
        self._backend = self._create_backend(memory_budget_bytes)
        self._image_allocator = ImageAllocator(self.device)
        self._scenes: dict[int, Any] = {}
        self._antialiased_indices: set[int] = set()
        self._lock = threading.Lock()
        initial_scenes = splats if isinstance(splats, Sequence) else [splats]
        for scene in initial_scenes:
            self.add(scene)

    def add(self, splats: Splats) -> int:
        """Add a scene to the pool. Other threads can render while it is prepared.

        Returns:
            The scene's index, which is the lowest unused one.

        Raises:
            InputError: If `splats` is not a `Splats`, is too large, or has a value that is not finite.
        """
        if not isinstance(splats, Splats):
            raise InputError(f"splats has type {type(splats).__name__}; expected Splats. Read a file with load_splats.")
        scene = self._backend.prepare_scene(splats)
        with self._lock:
            index = next(index for index in itertools.count() if index not in self._scenes)
            self._scenes[index] = scene
            if splats.antialiased:
                self._antialiased_indices.add(index)
            self._update_backend_scenes()
        return index

    def remove(self, index: int) -> None:
        """Remove a scene from the pool. The other scenes keep their indices.

        Raises:
            KeyError: If no scene has this index.
        """
        with self._lock:
            del self._scenes[index]
            self._antialiased_indices.discard(index)
            self._update_backend_scenes()

    def render(
        self,
        world_to_camera: ArrayLike | torch.Tensor,
        camera: Optics | Sequence[Optics],
        background: float | Sequence[float] | Sky = 0.0,
        *,
        scene_indices: ArrayLike | torch.Tensor | None = None,
        instances: Instances | None = None,
        idle_callback: Callable[[], None] = lambda: None,
    ) -> Frames:
        """Render RGB and depth for a batch of poses.

        Args:
            world_to_camera: (B, 4, 4) rigid transforms from the frame of each scene's splats to the camera frame,
                with translations in metres.
            camera: The intrinsics of all the cameras. N cameras of one image size instead divide the poses into N
                equal, consecutive blocks, and render them together.
            background: A grey level or an RGB triple, in [0, 1], or a `Sky`.
            scene_indices: (B,) scene index of each pose. It may be None if the pool holds only scene 0.
            instances: Further scenes of the pool that each camera sees, such as people or objects.
            idle_callback: Called whenever this thread would wait for the device. It must not use the renderer.

        Raises:
            InputError: If an argument has the wrong shape or is out of range, or a pose is not rigid.
            MemoryError: If a single view does not fit in GPU memory.
        """
        rgb, depth = self._render_images(
            world_to_camera, camera, background, scene_indices, instances, idle_callback, has_rgb=True
        )
        assert rgb is not None
        return Frames(rgb, depth)

    def render_depth(
        self,
        world_to_camera: ArrayLike | torch.Tensor,
        camera: Optics | Sequence[Optics],
        *,
        scene_indices: ArrayLike | torch.Tensor | None = None,
        instances: Instances | None = None,
        idle_callback: Callable[[], None] = lambda: None,
    ) -> torch.Tensor:
        """Render only depth, which is faster. The arguments and the exceptions are those of `render`.

        Returns:
            (B, H, W) float32 depth in metres, which is bit-identical to `Frames.depth`.
        """
        _rgb, depth = self._render_images(
            world_to_camera, camera, 0.0, scene_indices, instances, idle_callback, has_rgb=False
        )
        return depth

    def render_surface(
        self,
        world_to_camera: ArrayLike | torch.Tensor,
        camera: Optics | Sequence[Optics],
        *,
        scene_indices: ArrayLike | torch.Tensor | None = None,
        instances: Instances | None = None,
        idle_callback: Callable[[], None] = lambda: None,
    ) -> Surface:
        """Find the first surface on each pixel's ray. The arguments and the exceptions are those of `render`."""
        channels, depth = self._render_images(
            world_to_camera, camera, 0.0, scene_indices, instances, idle_callback, has_rgb=True, is_surface=True
        )
        assert channels is not None
        return Surface(depth, channels[..., 0])

    def _render_images(
        self,
        world_to_camera: ArrayLike | torch.Tensor,
        camera: Optics | Sequence[Optics],
        background: float | Sequence[float] | Sky,
        scene_indices: ArrayLike | torch.Tensor | None,
        instances: Instances | None,
        idle_callback: Callable[[], None],
        *,
        has_rgb: bool,
        is_surface: bool = False,
    ) -> Images:
        def use_idle_time() -> None:
            self._image_allocator.preallocate_images()
            idle_callback()

        poses = np.ascontiguousarray(_move_to_host(world_to_camera), np.float64)
        if poses.shape[1:] != (4, 4):
            raise InputError(
                f"world_to_camera has shape {poses.shape}; expected (B, 4, 4). For a single pose, pass pose[None]."
            )
        sky = background if isinstance(background, Sky) else None
        background_rgb = _parse_background(0.0 if isinstance(background, Sky) else background)
        cameras = _validate_cameras(camera, len(poses))
        with self._lock:
            part_indices = self._resolve_scene_indices(scene_indices, len(poses))[:, None]
            part_poses = poses[:, None]
            if instances is not None:
                part_poses, part_indices = self._append_instances(poses, part_indices, instances)
            batch = _Batch(part_poses, part_indices, background_rgb, sky, has_rgb, is_surface, use_idle_time)
            camera = cameras[0]
            if len(cameras) == 1 and isinstance(camera, Camera) and not camera.has_lens:
                return self._rasterize_views(batch, self._create_views(batch, part_poses, camera), part_indices, camera)
            try:
                return self._render_blocks(batch, cameras)
            except InputError:
                # An invalid pose is reported with the caller's index, not with that of its view.
                self._create_views(batch, part_poses, Camera(width=1, height=1, focal_px=1.0))
                raise

    def _render_blocks(self, batch: _Batch, cameras: Sequence[Optics]) -> Images:
        """Render equal blocks of poses, each with its own camera. Views of one size share a call of the back end."""
        block_length = len(batch.part_poses) // len(cameras)
        blocks_by_size: dict[tuple[int, int], list[_Block]] = {}
        for index, camera in enumerate(cameras):
            resampler = get_resampler(camera, self.device) if camera.has_lens else None
            view_camera = resampler.view_camera if resampler else cast(Camera, camera)
            block = _Block(range(index * block_length, (index + 1) * block_length), view_camera, resampler)
            blocks_by_size.setdefault((view_camera.width, view_camera.height), []).append(block)
        if not any(camera.has_lens for camera in cameras):
            return self._rasterize_blocks(batch, *blocks_by_size.values())

        outputs = create_images(
            (len(batch.part_poses), cameras[0].height, cameras[0].width), batch.has_rgb, self.device
        )
        for (width, height), blocks in blocks_by_size.items():
            chunk_length = max(MAX_VIEW_PIXELS // (width * height * sum(block.view_count for block in blocks)), 1)
            for start in range(0, block_length, chunk_length):
                chunks = [block._replace(rows=block.rows[start : start + chunk_length]) for block in blocks]
                _write_outputs(self._rasterize_blocks(batch, chunks), chunks, outputs, batch.is_surface)
        return outputs

    def _rasterize_blocks(self, batch: _Batch, blocks: list[_Block]) -> Images:
        """Render the views of blocks whose views have one size, ordered by block, pose and view."""
        views = []
        indices = []
        for block in blocks:
            rows = slice(block.rows.start, block.rows.stop)
            poses = batch.part_poses[rows]
            if block.resampler:
                poses = (block.resampler.camera_to_views[:, None] @ poses[:, None]).reshape(-1, *poses.shape[1:])
            views.append(self._create_views(batch, poses, block.view_camera))
            indices.append(batch.part_indices[rows].repeat(block.view_count, axis=0))
        return self._rasterize_views(batch, np.concatenate(views), np.concatenate(indices), blocks[0].view_camera)

    def _rasterize_views(self, batch: _Batch, views: np.ndarray, part_indices: np.ndarray, camera: Camera) -> Images:
        if batch.sky is not None:
            write_sky(views, batch.sky, part_indices[:, 0])
        if self._antialiased_indices:
            views[..., ANTIALIASED_INDEX] = np.isin(part_indices, list(self._antialiased_indices))
        rgb, depth = self._image_allocator.allocate_images((len(views), camera.height, camera.width), batch.has_rgb)
        if len(views) > 0:
            self._backend.render_views(views, part_indices, rgb, depth, batch.is_surface, batch.idle_callback)
        return rgb, depth

    def _create_views(self, batch: _Batch, part_poses: np.ndarray, camera: Camera) -> np.ndarray:
        """Return the (B, P, VIEW_SIZE) views of (B, P, 4, 4) poses."""
        scene_poses = np.ascontiguousarray(part_poses[:, 0])
        views = create_views(scene_poses, camera, batch.background_rgb, self.render_mode)[:, None]
        instance_count = part_poses.shape[1] - 1
        if not instance_count:
            return views
        instance_poses = np.ascontiguousarray(part_poses[:, 1:]).reshape(-1, 4, 4)
        instance_views = create_views(
            instance_poses, camera, (0.0, 0.0, 0.0), self.render_mode, "instance_to_world.flat"
        )
        return np.concatenate([views, instance_views.reshape(len(views), instance_count, VIEW_SIZE)], axis=1)

    def _append_instances(
        self, poses: np.ndarray, scene_indices: np.ndarray, instances: Instances
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (B, P, 4, 4) poses and the (B, P) scene indices of all parts, from those of part 0."""
        indices, instance_poses = instances.compute_camera_poses(poses)
        if unknown_indices := set(indices.ravel().tolist()) - self._scenes.keys() - {NO_SCENE}:
            raise InputError(f"instances has the scene index {unknown_indices.pop()}, which is not in the pool.")
        all_poses = np.concatenate([poses[:, None], instance_poses], axis=1)
        return all_poses, np.concatenate([scene_indices, indices.astype(np.intp)], axis=1)

    def _create_backend(self, memory_budget_bytes: int) -> Backend:
        # The imports are local because Triton need not be installed on a machine without a GPU.
        if self.device.type == "cuda":
            from wandersplat.render.gpu.backend import GpuBackend

            return GpuBackend(self.device, memory_budget_bytes, self.render_mode)
        from wandersplat.render.cpu.backend import CpuBackend

        return CpuBackend(self.render_mode)

    def _update_backend_scenes(self) -> None:
        pool_size = max(self._scenes, default=-1) + 1
        self._backend.set_scenes([self._scenes.get(index) for index in range(pool_size)])

    def _resolve_scene_indices(self, scene_indices: ArrayLike | torch.Tensor | None, batch_size: int) -> np.ndarray:
        if scene_indices is None and len(self._scenes) == 1 and 0 in self._scenes:
            return np.zeros(batch_size, np.intp)
        indices = np.asarray(_move_to_host(scene_indices))
        if indices.shape != (batch_size,) or not self._scenes.keys() >= set(indices.tolist()):
            raise InputError(
                f"scene_indices must have shape ({batch_size},), one index per pose, "
                f"with values among {sorted(self._scenes)}."
            )
        return indices.astype(np.intp)


def _validate_cameras(camera: Optics | Sequence[Optics], pose_count: int) -> Sequence[Optics]:
    """Return the camera of each block of poses. Equal cameras form one block."""
    if isinstance(camera, Camera | Beams):
        return (camera,)
    if not isinstance(camera, Sequence) or not all(isinstance(item, Camera | Beams) for item in camera):
        raise InputError(f"camera has type {type(camera).__name__}; expected a Camera or a sequence of them.")
    sizes = {(item.width, item.height) for item in camera}
    if len(sizes) != 1 or pose_count % len(camera):
        raise InputError(
            f"camera has {len(camera)} cameras of the sizes {sorted(sizes)}; "
            f"expected one size, and a number of cameras that divides the {pose_count} poses."
        )
    return camera[:1] if camera.count(camera[0]) == len(camera) else camera


def _write_outputs(views: Images, blocks: list[_Block], outputs: Images, is_surface: bool) -> None:
    """Resample or copy the rendered views of `blocks` to their rows of `outputs`."""
    first_view = 0
    for block in blocks:
        end_view = first_view + len(block.rows) * block.view_count
        block_views = slice_images(views, first_view, end_view)
        block_outputs = slice_images(outputs, block.rows.start, block.rows.stop)
        if block.resampler:
            block.resampler.resample_views(block_views, block_outputs, is_surface)
        else:
            for output, view in zip(block_outputs, block_views, strict=True):
                if output is not None and view is not None:
                    output.copy_(view)
        first_view = end_view


def _move_to_host(values: ArrayLike | torch.Tensor | None) -> ArrayLike | None:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def _parse_background(background: float | Sequence[float]) -> tuple[float, float, float]:
    if isinstance(background, float) and 0 <= background <= 1:  # The common case is ten times faster without NumPy.
        return background, background, background
    channels = np.asarray(background, float).ravel().tolist()
    if len(channels) not in (1, 3) or not all(0 <= channel <= 1 for channel in channels):
        raise InputError(f"background is {background}; expected a grey level or three RGB values, from 0 to 1.")
    if len(channels) == 1:
        return channels[0], channels[0], channels[0]
    return channels[0], channels[1], channels[2]
