"""`SimulationConfig`: everything that affects a score, except the data and the policy.

This module imports neither torch nor Numba.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, reduce
from typing import Any, Literal

from wandersplat.datasets.habitat.agent import HABITAT_BODY
from wandersplat.datasets.sampling import GoalRequest, GoalSampler, GoalSamplerFactory
from wandersplat.pedestrians.config import PedestrianConfig
from wandersplat.render import RenderMode
from wandersplat.sim.collision import CollisionConfig
from wandersplat.sim.robot import RobotConfig
from wandersplat.sim.robot_files import load_robot
from wandersplat.sim.rules import (
    GreyLevel,
    RecoveryCount,
    Rules,
    ShiftLimitM,
    StepLimit,
    StuckRadiusM,
    StuckStepCount,
    TimeStepS,
)
from wandersplat.sim.sensors.camera import compute_horizontal_fov_deg
from wandersplat.sim.tasks.base import StartHeading, Task, TaskConfig
from wandersplat.sim.tasks.point_goal import PointGoalConfig
from wandersplat.utils.config_parser import dump_config, parse_config, validate_config
from wandersplat.utils.errors import InputError

LATENCY_DIGITS = 6  # Of a latency in steps, so that 0.3 s is exactly three steps of 0.1 s.

ENV_KEYS = {
    "env.task": "task.type",
    "env.start_heading": "start_heading",
    "env.dt": "dt",
    "env.width": "robot.sensors.camera.width",
    "env.height": "robot.sensors.camera.height",
    "env.hfov_deg": "robot.sensors.camera.hfov_deg",
    "env.camera_height_m": "robot.sensors.camera.mount_height_m",
    "env.near_m": "robot.sensors.camera.near_m",
    "env.background": "renderer.background",
    "env.body_radius_m": "robot.body.radius_m",
    "env.body_height_m": "robot.body.height_m",
    "env.climb_m": "robot.body.climb_m",
    "env.hole_m": "robot.body.hole_m",
    "env.slope_deg": "robot.body.slope_deg",
    "env.max_shift_m": "max_shift_m",
    "env.motion": "collision.motion",
    "env.slide": "collision.slide",
    "env.forward_step_m": "robot.forward_step_m",
    "env.turn_step_deg": "robot.turn_step_deg",
    "env.max_steps": "max_steps",
    "env.stuck_steps": "stall.stuck_steps",
    "env.stuck_radius_m": "stall.stuck_radius_m",
    "env.stall_recoveries": "stall.max_recoveries",
    "env.pedestrian_count": "pedestrians.count",
    "env.max_speed_mps": "robot.dynamics.max_speed_mps",
}
"""The nested field of each flat `env.NAME` key. It includes every field of `Rules`."""

RULE_PATHS = {rule.name: ENV_KEYS[f"env.{rule.name}"] for rule in fields(Rules)}
"""The nested field of each field of `Rules`."""


@dataclass(frozen=True, kw_only=True)
class RendererConfig:
    """The rendering parameters that all cameras share.

    Attributes:
        background: Grey level of the pixels that no Gaussian covers, from 0 to 1.
        mode: `antialiased` approximates what a sensor integrates over each pixel. `classic` is the filter of 3DGS.
        background_color: RGB from 0 to 1, which replaces `background`.
        zenith_color: RGB straight up. The background then changes to it from the horizon upwards.
    """

    background: GreyLevel = 0.0
    mode: RenderMode = "antialiased"
    background_color: tuple[GreyLevel, GreyLevel, GreyLevel] | None = None
    zenith_color: tuple[GreyLevel, GreyLevel, GreyLevel] | None = None

    def __post_init__(self) -> None:
        validate_config(self, "renderer")


@dataclass(frozen=True, kw_only=True)
class StallConfig:
    """Stall detection and recovery.

    Attributes:
        stuck_steps: An episode ends as `stuck` after this many steps within `stuck_radius_m` of one position.
        stuck_radius_m: That radius. With grid motion, the robot must instead stay in one pixel.
        max_recoveries: Number of times per episode that a stalled robot is reversed and continues.
        use_gn0_rule: Whether GN0's stall rule triggers those recoveries, in scenes with an occupancy map.
    """

    stuck_steps: StuckStepCount = 100
    stuck_radius_m: StuckRadiusM = 0.1
    max_recoveries: RecoveryCount = 0
    use_gn0_rule: bool = False

    def __post_init__(self) -> None:
        validate_config(self, "stall")


@dataclass(frozen=True, kw_only=True)
class SimulationConfig:
    """Everything that affects a score, except the data and the policy. The defaults are the `wanderland` preset.

    Attributes:
        task: The navigation task.
        robot: Its body, dynamics and sensors.
        renderer: Parameters that all cameras share.
        collision: The collision model.
        stall: Stall detection and recovery.
        pedestrians: The people who walk in the scene. By default, there are none.
        dt: Duration of a step, in seconds.
        max_steps: An episode ends as `frame_cap` after this many steps.
        step_limit_source: Which of GN0's two step limits `max_steps` is. It selects only the `stop` field of GN0's log.
        start_heading: `dataset` uses the episode's heading, and `route` faces along the reference path. With `auto`,
            the task selects one of them.
        max_shift_m: Maximum horizontal distance by which a start or a goal is moved to the ground.
        distances: With `3d`, the scored geodesic distances and path lengths include changes of height. It applies
            only to tasks that require STOP, because arrival is detected in the horizontal plane.

    Raises:
        InputError: If a value has the wrong type or is out of range.
    """

    task: TaskConfig = field(default_factory=PointGoalConfig)
    robot: RobotConfig = field(default_factory=RobotConfig)
    renderer: RendererConfig = field(default_factory=RendererConfig)
    collision: CollisionConfig = field(default_factory=CollisionConfig)
    stall: StallConfig = field(default_factory=StallConfig)
    pedestrians: PedestrianConfig = field(default_factory=PedestrianConfig)
    dt: TimeStepS = 0.1
    max_steps: StepLimit = 3000
    step_limit_source: Literal["environment", "evaluation"] = "environment"
    start_heading: StartHeading = "auto"
    max_shift_m: ShiftLimitM = 1.0
    distances: Literal["horizontal", "3d"] = "horizontal"

    def __post_init__(self) -> None:
        validate_config(self)
        _ = self.rules  # The flat form has narrower ranges than `Body`, and every run stores it.

    @classmethod
    def from_rules(cls, rules: Rules, base: "SimulationConfig | None" = None) -> "SimulationConfig":
        """Return `base`, by default the `wanderland` preset, with every field of `rules` applied.

        Raises:
            InputError: If no task has the name `rules.task`.
        """
        overrides = {RULE_PATHS[name]: value for name, value in asdict(rules).items()}
        return (base or cls()).apply_overrides(overrides)

    @cached_property
    def rules(self) -> Rules:
        """The flat form of this config. It omits the fields that `Rules` lacks, such as the speed limit."""
        return Rules(**{name: self.get_value(path) for name, path in RULE_PATHS.items()})

    @property
    def action_latency_steps(self) -> float:
        """The robot's action latency, which may be fractional."""
        return round(self.robot.action_latency_s / self.dt, LATENCY_DIGITS)

    @property
    def observation_latency_steps(self) -> int:
        """The age of the latest measurement that has reached the policy."""
        return math.ceil(round(self.robot.observation_latency_s / self.dt, LATENCY_DIGITS))

    def get_value(self, key: str) -> Any:
        """Return the value of a flat `env.NAME` key or of a dotted field.

        Raises:
            AttributeError: If a config on the path has no such field.
            KeyError: If the robot has no such sensor.
        """
        return reduce(_get_child, ENV_KEYS.get(key, key).split("."), self)

    def apply_overrides(self, overrides: Mapping[str, Any]) -> "SimulationConfig":
        """Return a copy of this config with other values.

        Args:
            overrides: Values by flat key or dotted field, such as `{"env.width": 64, "task.type": "instruction"}`.
                Unless it is a mapping of fields, `robot` is an argument of `load_robot`. It replaces the whole robot
                before the other keys apply.

        Raises:
            InputError: If a key is unknown, two keys set the same field, or a value is invalid.
        """
        if not isinstance(overrides.get("robot", {}), Mapping):
            other_overrides = {key: value for key, value in overrides.items() if key != "robot"}
            return replace(self, robot=load_robot(overrides["robot"])).apply_overrides(other_overrides)
        nested_values: dict[str, Any] = {}
        for key, value in overrides.items():
            *parent_names, leaf_name = ENV_KEYS.get(key, key).split(".")
            parent = nested_values
            for name in parent_names:
                child = parent.get(name, {})
                # A string selects the type of a component, as in `task=NAME`, so its fields can be set beside it.
                parent[name] = {"type": child} if isinstance(child, str) else dump_config(child or {})
                parent = parent[name]
            if isinstance(parent.get(leaf_name), dict) and isinstance(value, str):
                parent = parent[leaf_name]
                leaf_name = "type"
            if leaf_name in parent:
                raise InputError(f"Invalid config: {key} sets a field that another key also sets. Remove one of them.")
            parent[leaf_name] = value
        return parse_config(SimulationConfig, nested_values, base=self)

    def create_goal_sampler(self, request: GoalRequest) -> GoalSampler:
        """Construct the task's distribution of goals in one scene."""
        return self.task.create_goal_sampler(request, self.robot.camera)

    @property
    def goal_sampler_factory(self) -> GoalSamplerFactory | None:
        """`create_goal_sampler` if the task selects its goals from the Gaussians, and otherwise None."""
        return self.create_goal_sampler if self.task.samples_goals_from_splats else None

    def create_task(self) -> Task:
        """Construct the task."""
        return self.rules.create_task(self.task)


def _get_child(parent: Any, name: str) -> Any:
    return parent[name] if isinstance(parent, Mapping) else getattr(parent, name)


_HABITAT = SimulationConfig().apply_overrides(
    {
        "task.type": "point_goal_stop",
        "start_heading": "dataset",
        "dt": 0.25,  # Habitat has no clock. With the speed limit, no step is longer than its forward action.
        "robot.dynamics.max_speed_mps": 1.0,
        "robot.sensors.camera.width": 256,
        "robot.sensors.camera.height": 256,
        "robot.sensors.camera.mount_height_m": 1.25,
        "robot.sensors.camera.near_m": 0.2,
        "robot.sensors.camera.depth_method": "blended",
        "robot.body": HABITAT_BODY,
        "robot.turn_step_deg": 10.0,
        "distances": "3d",
        "max_steps": 500,
        "stall.stuck_steps": 1_000_000,  # Above every step limit, because Habitat has no stall rule.
    }
)

PRESETS = {
    "wanderland": SimulationConfig(),
    "gn_bench": SimulationConfig().apply_overrides(
        {
            "task.type": "instruction",
            "start_heading": "dataset",
            "dt": 0.2,
            "robot.sensors.camera.width": 480,
            "robot.sensors.camera.height": 360,
            "robot.sensors.camera.hfov_deg": compute_horizontal_fov_deg(70, 480, 360),
            "robot.sensors.camera.mount_height_m": 1.3,
            "robot.dynamics.max_speed_mps": None,
            "renderer.background": 1.0,
            "renderer.mode": "classic",  # GN0's checkpoints were trained on these pixels.
            "collision.motion": "grid",
            "collision.slide": False,
            "max_steps": 500,
            "stall.stuck_steps": 17,
            "stall.use_gn0_rule": True,
        }
    ),
    "habitat": _HABITAT,
    "habitat_imagenav": _HABITAT.apply_overrides({"task.type": "image_goal", "max_steps": 1000}),
    "habitat_objectnav": _HABITAT.apply_overrides({"task.type": "object_goal", "robot.can_pitch_cameras": True}),
    "habitat_vln": _HABITAT.apply_overrides(
        {
            "task.type": "instruction",
            "robot.sensors.camera.width": 640,
            "robot.sensors.camera.height": 480,
            "robot.sensors.camera.hfov_deg": 79.0,
            "robot.turn_step_deg": 15.0,
        }
    ),
}


def get_preset_variant(name: str, dataset_preset: str) -> SimulationConfig:
    """Return the preset `name` or, if the dataset selects a variant `NAME_TASK` of it, that variant."""
    return PRESETS[dataset_preset if dataset_preset.startswith(f"{name}_") else name]
