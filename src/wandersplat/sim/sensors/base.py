"""The sensor extension point, and the types that describe observations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from wandersplat.utils.registry import ComponentConfig, Registry

if TYPE_CHECKING:
    import torch

    from wandersplat.navmesh.occupancy_map import OccupancyMap
    from wandersplat.render import Camera, RenderMode
    from wandersplat.render.instances import Instances
    from wandersplat.render.lens.plan import Optics
    from wandersplat.sim.state import SimulationState

type ObservationBatch = dict[str, Any]
"""The observations of B envs, by key. `ObservationSpec` describes the values."""


@dataclass(frozen=True)
class ObservationSpec:
    """The shape and dtype of one observation key, for one env.

    In a batch, a numeric key with a fixed shape is a (B, *shape) array or tensor. Any other key is a list of B values,
    in which None means that the env has no value. A Python float is one value that all envs share.

    Attributes:
        shape: Shape without the batch axis. None marks an axis whose length varies.
        dtype: A NumPy dtype, or `str`.
        requires_rendering: Whether reading the key uses the renderer, which is then created and given the scenes.
        is_metadata: Whether the tensor form keeps the value on the host, unconverted.
    """

    shape: tuple[int | None, ...]
    dtype: DTypeLike
    requires_rendering: bool = False
    is_metadata: bool = False

    @property
    def is_stackable(self) -> bool:
        """Whether the values of a batch form one numeric array."""
        return None not in self.shape and np.dtype(self.dtype).kind in "biuf"

    @property
    def is_rgb(self) -> bool:
        """Whether the value is uint8 of shape (..., H, W, 3), to which `rgb_normalize` applies."""
        return len(self.shape) >= 3 and self.shape[-1] == 3 and np.dtype(self.dtype) == np.uint8


@dataclass(frozen=True, kw_only=True)
class ObservationRequest:
    """The observations that a consumer reads. Nothing else is computed or rendered.

    Attributes:
        keys: The observation keys.
        context_size: Number of frames in a camera's history.
        frame_spacing: Number of steps between those frames.
        new_frames: Whether the history is instead every frame since the previous read, up to `context_size` of them.
        privileged: Whether `keys` may include keys that the task withholds.
        on_device: Whether rendered tensors stay on the renderer's device. Otherwise they are copied to the host.
    """

    keys: frozenset[str] = frozenset()
    context_size: int = 1
    frame_spacing: int = 1
    new_frames: bool = False
    privileged: bool = False
    on_device: bool = False

    def compute_frame_steps(self, steps: np.ndarray) -> np.ndarray:
        """Return the (B, context_size) steps of the histories that end at (B,) `steps`, oldest first, padded with 0."""
        frame_ages = np.arange(self.context_size)[::-1] * self.frame_spacing
        return np.maximum(steps[:, None] - frame_ages, 0)


type ViewOutput = Literal["color", "depth", "surface"]
"""What is rendered: RGB and blended depth, only that depth, or the first surface of each ray."""


class Views(NamedTuple):
    """B rendered views, as tensors on the renderer's device.

    Attributes:
        rgb: (B, H, W, 3) uint8 for the output `color`, and otherwise None.
        depth: (B, H, W) float32 metres, and 0 where the pixel shows nothing.
        instance_ids: (B, H, W) uint8 for the output `surface`, as in `Surface`, and otherwise None.
    """

    rgb: Any
    depth: torch.Tensor
    instance_ids: Any = None


class ViewRenderer(Protocol):
    """The part of `SceneRenderer` that sensors use. See that class for the arguments."""

    @property
    def device(self) -> torch.device: ...

    def render_views(
        self,
        positions_m: np.ndarray,
        headings_rad: np.ndarray,
        scene_indices: np.ndarray | int,
        *,
        output: ViewOutput = "color",
        camera: Optics | Sequence[Optics] | None = None,
        body_to_camera: np.ndarray | None = None,
        instances: Instances | None = None,
        idle_callback: Callable[[], None] = ...,
    ) -> Views: ...

    def create_pedestrian_instances(self, poses: np.ndarray) -> Instances: ...

    def render_map_view(self, occupancy_map: OccupancyMap, scene_index: int) -> np.ndarray: ...


@dataclass(frozen=True, kw_only=True)
class SensorContext:
    """The parameters of the simulation that a sensor may depend on.

    Attributes:
        request: The requested observations. A sensor may skip the keys that are not in `request.keys`.
        num_envs: Size of the env axis.
        dt: Duration of a step, in seconds.
        primary_camera: Intrinsics of `robot.sensors.camera`, which the renderer uses by default.
        render_mode: The renderer's mode.
        renderer: Present when a key whose spec has `requires_rendering` is read, and possibly None otherwise.
        idle_callback: To be passed to the renderer, which calls it while it waits for the device.
    """

    request: ObservationRequest
    num_envs: int
    dt: float
    primary_camera: Camera
    render_mode: RenderMode = "antialiased"
    renderer: ViewRenderer | None = None
    idle_callback: Callable[[], None] = lambda: None


class Sensor(Protocol):
    """Computes observations for a batch of envs. It is reset and read only if one of its keys is requested.

    A sensor is also constructed just to read its `observation_specs`, so its constructor should be inexpensive.
    """

    @property
    def observation_specs(self) -> Mapping[str, ObservationSpec]:
        """The shape and dtype of each key that the sensor produces."""
        ...

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Discard what is stored for the (B,) `env_ids`, which are at step 0 of a new episode."""
        ...

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the batched value of each requested key, at the current step of the (B,) `env_ids`.

        A policy may keep or modify the values, so they must not share writable memory with the sensor or `state`.
        """
        ...


class SensorConfig(ComponentConfig):
    """Base class of the configs that `robot.sensors.NAME.type` selects. Entry point group: `wandersplat.sensors`."""

    registry = Registry(
        "sensors",
        {
            "camera": "wandersplat.sim.sensors.camera:CameraConfig",
            "lidar": "wandersplat.sim.sensors.lidar:LidarConfig",
        },
    )

    def create_sensor(self, name: str, context: SensorContext) -> Sensor:
        """Construct the sensor of one simulator.

        Args:
            name: NAME in `robot.sensors.NAME`. The sensor's keys have the form `NAME.OUTPUT`.
            context: Parameters of the simulation.
        """
        raise NotImplementedError
