"""All sensors of a simulation, restricted to the keys that a consumer requests and the task allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.sensors.base import (
    ObservationBatch,
    ObservationRequest,
    ObservationSpec,
    Sensor,
    SensorContext,
    ViewRenderer,
)
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.sim.sensors.camera_sensor import merge_cameras
from wandersplat.sim.sensors.drivable_path import DrivablePathSensor
from wandersplat.sim.sensors.episode import EpisodeSensor
from wandersplat.sim.sensors.map import MapSensor
from wandersplat.sim.sensors.pedestrians import DetourSensor, PedestrianSensor
from wandersplat.sim.sensors.pose import BumperSensor, OdometrySensor, PoseSensor, TrackSensor, TruePoseSensor
from wandersplat.sim.sensors.semantic import SemanticSensor
from wandersplat.sim.sensors.shortest_path import ShortestPathSensor
from wandersplat.sim.tasks.base import Task
from wandersplat.utils.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


class SensorRig:
    """Constructs the robot's and the task's sensors, and reads those that produce a requested key.

    `SensorRig(config, request)` is inexpensive, and validates and describes a request before any scene is loaded.

    Args:
        config: Selects the sensors and the task.
        request: The observations to read.
        task: The task instance whose sensors to use. By default, a new one.
        num_envs: Size of the env axis.
        renderer: Required for reading if `requires_renderer` is true.
        idle_callback: Called while the renderer waits for the device.

    Attributes:
        observation_specs: The spec of each requested key.
        available_specs: The spec of each key that a sensor produces, whether requested or not.
        robot_sensors: The sensor of each entry of `robot.sensors`, by name.
        withheld_keys: The keys that only a privileged request may contain.
        requires_renderer: Whether a requested key needs rendering.

    Raises:
        InputError: If a requested key is unknown or withheld, or two sensors produce the same key.
    """

    def __init__(
        self,
        config: SimulationConfig,
        request: ObservationRequest = ObservationRequest(),  # noqa: B008 (frozen)
        *,
        task: Task | None = None,
        num_envs: int = 1,
        renderer: ViewRenderer | None = None,
        idle_callback: Callable[[], None] = lambda: None,
    ) -> None:
        task = task or config.create_task()
        context = SensorContext(
            request=request,
            num_envs=num_envs,
            dt=config.dt,
            primary_camera=config.robot.camera.intrinsics,
            render_mode=config.renderer.mode,
            renderer=renderer,
            idle_callback=idle_callback,
        )
        robot_sensors: list[Sensor] = [EpisodeSensor(context), PoseSensor(), TrackSensor(context), MapSensor(context)]
        self.robot_sensors = {name: entry.create_sensor(name, context) for name, entry in config.robot.sensors.items()}
        robot_sensors.extend(self.robot_sensors.values())
        robot_sensors += [OdometrySensor(context), BumperSensor()]
        cameras = {name: entry for name, entry in config.robot.sensors.items() if isinstance(entry, CameraConfig)}
        robot_sensors.extend(SemanticSensor(name, camera, context) for name, camera in cameras.items())
        task_sensors = [*task.create_sensors(context), ShortestPathSensor(uses_grid=config.collision.uses_grid)]
        task_sensors.append(TruePoseSensor())
        if config.robot.dynamics.limits.wheelbase_m:
            task_sensors.append(DrivablePathSensor(config))
        if config.pedestrians.count:
            task_sensors += [PedestrianSensor(context, config.pedestrians.count), DetourSensor()]
        sensors = [*robot_sensors, *task_sensors]

        self.available_specs = _merge_specs(sensors)
        self.withheld_keys = frozenset(_merge_specs(task_sensors)) - task.observation_keys
        self._validate_request(request, config.task.type)
        self.observation_specs = {key: spec for key, spec in self.available_specs.items() if key in request.keys}
        self.requires_renderer = any(spec.requires_rendering for spec in self.observation_specs.values())
        requested_sensors = [sensor for sensor in sensors if not request.keys.isdisjoint(sensor.observation_specs)]
        self._sensors = merge_cameras(requested_sensors)
        self._has_validated_outputs = False

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Reset the requested sensors for the (B,) `env_ids`."""
        for sensor in self._sensors:
            sensor.reset_envs(state, env_ids)

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return exactly the requested keys for the (B,) `env_ids`.

        Raises:
            InputError: If the first batch of a sensor does not match its `observation_specs`.
        """
        outputs: ObservationBatch = {}
        for sensor in self._sensors:
            outputs.update(sensor.read_observations(state, env_ids))
        if not self._has_validated_outputs:
            self._validate_outputs(outputs, len(env_ids))
            self._has_validated_outputs = True
        return {key: outputs[key] for key in self.observation_specs}

    def _validate_request(self, request: ObservationRequest, task_name: str) -> None:
        for key in sorted(request.keys):
            if key not in self.available_specs:
                advice = format_suggestion(key, self.available_specs) or (
                    f"Add a sensor with robot.sensors.NAME.type=TYPE, or use one of: {', '.join(self.available_specs)}."
                )
                raise InputError(f"No sensor produces the requested observation key {key!r}. {advice}")
            if key in self.withheld_keys and not request.privileged:
                raise InputError(
                    f"The observation key {key!r} is requested, but task={task_name} withholds it. "
                    "Select a task that allows it, or set privileged=True in the policy's capabilities."
                )

    def _validate_outputs(self, outputs: ObservationBatch, env_count: int) -> None:
        for key, spec in self.observation_specs.items():
            if key not in outputs:
                raise InputError(f"A sensor declares the key {key!r}, but its read_observations does not return it.")
            values = outputs[key]
            if isinstance(values, float):
                continue
            if spec.is_stackable:
                expected = f"{np.dtype(spec.dtype)} of shape {(env_count, *spec.shape)}"
            else:
                expected = f"a list of length {env_count}"
            actual = _describe_batch_value(values)
            if actual != expected:
                raise InputError(f"A sensor returned {actual} for the key {key!r}; its spec requires {expected}.")


def list_withheld_keys(config: SimulationConfig) -> frozenset[str]:
    """Return the observation keys that the task of `config` gives only to a privileged policy."""
    return SensorRig(config).withheld_keys


def _merge_specs(sensors: list[Sensor]) -> dict[str, ObservationSpec]:
    specs: dict[str, ObservationSpec] = {}
    for sensor in sensors:
        for key, spec in sensor.observation_specs.items():
            if key in specs:
                raise InputError(f"Two sensors produce the observation key {key!r}. Name each key NAME.OUTPUT.")
            specs[key] = spec
    return specs


def _describe_batch_value(values: object) -> str:
    if isinstance(values, list):
        return f"a list of length {len(values)}"
    if hasattr(values, "dtype") and hasattr(values, "shape"):
        return f"{str(values.dtype).removeprefix('torch.')} of shape {tuple(values.shape)}"
    return f"a value of type {type(values).__name__}"
