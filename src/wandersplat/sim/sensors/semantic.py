"""Semantic images: the category and the instance of the first surface in each pixel of a camera."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from wandersplat.datasets.objects import compute_category_id, list_objects
from wandersplat.render import Camera
from wandersplat.render.instances import MAX_INSTANCES
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, SensorContext
from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME, CameraConfig
from wandersplat.sim.sensors.views import MountedSensor, compute_camera_to_world, render_sensor_views

if TYPE_CHECKING:
    from torch import Tensor

    from wandersplat.datasets.scene import Scene
    from wandersplat.sim.sensors.box_index import BoxIndex
    from wandersplat.sim.state import SimulationState

SEMANTIC_OUTPUT = "semantic"
INSTANCES_OUTPUT = "instances"
PEDESTRIAN_CATEGORY = "person"
MAX_SPIKE_DEPTH_M = 0.5  # A deeper line is a real gap.
FIRST_OBJECT_ID = MAX_INSTANCES + 1  # The lower ids are those of the renderer's instances, which are pedestrians.

# By scene and device: the index of the scene's boxes, if it has any, and the category id of each instance id.
_scene_tables: WeakKeyDictionary[Scene, dict[str, tuple[BoxIndex | None, Tensor]]] = WeakKeyDictionary()


class SemanticSensor:
    """Produces a camera's `semantic` and `instances`, which are (H, W) int32, and 0 where a pixel shows no object.

    `semantic` holds the `compute_category_id` of each object. `instances` holds 1 + the index of a pedestrian, or
    `FIRST_OBJECT_ID` + the index of an object in `list_objects`.

    Args:
        name: NAME in `robot.sensors.NAME`.
        config: That camera.
        context: Parameters of the simulation.
    """

    def __init__(self, name: str, config: CameraConfig, context: SensorContext) -> None:
        self._name = name
        self._config = config
        self._context = context
        prefix = "" if name == PRIMARY_CAMERA_NAME else f"{name}."
        self._keys = (prefix + SEMANTIC_OUTPUT, prefix + INSTANCES_OUTPUT)
        spec = ObservationSpec((config.height, config.width), np.int32, requires_rendering=True)
        self.observation_specs = dict.fromkeys(self._keys, spec)

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Render the first surfaces, and look up the box that contains each."""
        import torch

        steps = state.steps[env_ids]
        (views,) = render_sensor_views(self._context, state, [self._sensor], env_ids, steps, "surface")
        device = views.depth.device
        camera_to_world = compute_camera_to_world(state, self._sensor, env_ids, steps)[:, None, None, :3]
        transforms = torch.tensor(camera_to_world, dtype=torch.float32, device=device)
        x, y, z = self._rays[..., None].unbind(2)
        directions = transforms[..., 0] * x + transforms[..., 1] * y + transforms[..., 2] * z
        is_scene = (views.depth > 0) & (views.instance_ids == 0)
        points_m = (
            transforms[..., 3]
            + directions * torch.where(is_scene, _remove_depth_spikes(views.depth), torch.nan)[..., None]
        )

        instance_ids = views.instance_ids.int()
        groups = [
            (_get_scene_tables(active_scene.scene, str(device)), rows)
            for active_scene, rows in state.group_by_scene(env_ids)
        ]
        for (box_index, _), rows in groups:
            if box_index is not None:
                scene_ids = instance_ids[rows]
                box_indices = box_index.find_boxes(points_m[rows].reshape(-1, 3)).view(scene_ids.shape).int()
                instance_ids[rows] = torch.where(box_indices >= 0, box_indices + FIRST_OBJECT_ID, scene_ids)
        instance_ids = self._sensor.align_labels(state, env_ids, instance_ids)
        category_ids = torch.empty_like(instance_ids)
        for (_, instance_categories), rows in groups:
            category_ids[rows] = instance_categories[instance_ids[rows]]
        request = self._context.request
        images = zip(self._keys, (category_ids, instance_ids), strict=True)
        return {key: image if request.on_device else image.cpu() for key, image in images if key in request.keys}

    @cached_property
    def _sensor(self) -> MountedSensor:
        return self._config.create_mounted_sensor(self._name, self._context)

    @cached_property
    def _rays(self) -> Tensor:
        """The (H, W, 3) point of each pixel at a depth of 1, in the camera frame."""
        import torch

        camera = self._sensor.camera
        assert isinstance(camera, Camera)
        rays = camera.compute_rays()
        assert self._context.renderer is not None
        rays = rays if camera.depth_is_range else rays / rays[..., 2:]
        return torch.tensor(rays, dtype=torch.float32, device=self._context.renderer.device)


def _remove_depth_spikes(depth_m: Tensor) -> Tensor:
    """Flatten the lines of a (B, H, W) depth that are under 3 pixels wide, and slightly behind their surroundings.

    Along such lines, the first surface of a near wall is its far side, which may touch the box of a hidden object.
    A morphological opening leaves planes unchanged.
    """
    from torch.nn.functional import max_pool2d

    eroded_m = -max_pool2d(-depth_m, 3, stride=1, padding=1)
    opened_m = max_pool2d(eroded_m, 3, stride=1, padding=1)
    return opened_m.where(depth_m - opened_m <= MAX_SPIKE_DEPTH_M, depth_m)


def _get_scene_tables(scene: Scene, device_name: str) -> tuple[BoxIndex | None, Tensor]:
    import torch

    from wandersplat.sim.sensors.box_index import BoxIndex

    tables = _scene_tables.setdefault(scene, {})
    if device_name not in tables:
        objects = list_objects(scene)
        labels = [PEDESTRIAN_CATEGORY] * MAX_INSTANCES + [landmark.label for landmark in objects]
        category_ids = torch.tensor([0, *map(compute_category_id, labels)], dtype=torch.int32, device=device_name)
        tables[device_name] = (BoxIndex(objects, torch.device(device_name)) if objects else None, category_ids)
    return tables[device_name]
