"""`RobotConfig`: the body, dynamics and sensors of a robot. This module imports neither torch nor Numba."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from wandersplat.navmesh import Body
from wandersplat.sim.dynamics.actuation_noise import ActuationNoiseConfig
from wandersplat.sim.dynamics.base import DynamicsConfig
from wandersplat.sim.dynamics.holonomic import HolonomicConfig
from wandersplat.sim.odometry import OdometryConfig
from wandersplat.sim.rules import ForwardStepM, TurnStepDeg
from wandersplat.sim.sensors.base import SensorConfig
from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME, CameraConfig
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

DEFAULT_ROBOT_NAME = "default"

LatencyS = Annotated[float, Meta(ge=0, le=10)]


@dataclass(frozen=True, kw_only=True)
class RobotConfig:
    """The robot.

    Attributes:
        name: Identifies the robot in stored runs. A robot file's default is its own name.
        body: The cylinder for which a scene's ground is built.
        dynamics: Limits the commands.
        sensors: Sensors by name. `camera` is the primary camera, which produces `images` and `depth`.
        forward_step_m: Length of `Step.FORWARD`.
        turn_step_deg: Angle of `Step.LEFT` and `Step.RIGHT`.
        action_latency_s: Time until a command reaches the motors. It need not be a whole number of steps.
        observation_latency_s: Time until a measurement reaches the policy, which receives the latest one that has.
        actuation_noise: Errors of the motion, or None.
        odometry: If set, every observation of the robot's pose or of the goal's direction is an estimate that drifts.
        follow_slope: Whether the body, and the sensors on it, pitch and roll with the ground.
        can_pitch_cameras: Whether a policy may reply `CameraPitch`.
    """

    name: str = DEFAULT_ROBOT_NAME
    body: Body = field(default_factory=Body)
    dynamics: DynamicsConfig = field(default_factory=lambda: HolonomicConfig(max_speed_mps=5.0))
    sensors: dict[str, SensorConfig] = field(default_factory=lambda: {PRIMARY_CAMERA_NAME: CameraConfig()})
    forward_step_m: ForwardStepM = 0.25
    turn_step_deg: TurnStepDeg = 15.0
    action_latency_s: LatencyS = 0.0
    observation_latency_s: LatencyS = 0.0
    actuation_noise: ActuationNoiseConfig | None = None
    odometry: OdometryConfig | None = None
    follow_slope: bool = False
    can_pitch_cameras: bool = False

    def __post_init__(self) -> None:
        validate_config(self, "robot")
        for name in self.sensors:
            if not str(name).isidentifier():
                raise InputError(f"Invalid config: the sensor name {name!r} in robot.sensors is not an identifier.")
        if not isinstance(self.sensors.get(PRIMARY_CAMERA_NAME), CameraConfig):
            raise InputError(
                f"Invalid config: robot.sensors.{PRIMARY_CAMERA_NAME} must exist and have the type camera. "
                "It is rendered only if the policy requests images or depth."
            )

    @property
    def is_ideal(self) -> bool:
        """Whether the robot executes each command within its speed limit exactly and at once, and knows its pose."""
        has_latency = self.action_latency_s > 0 or self.observation_latency_s > 0
        return self.dynamics.limits.is_ideal and not (has_latency or self.actuation_noise or self.odometry)

    @property
    def camera(self) -> CameraConfig:
        """The primary camera."""
        camera = self.sensors[PRIMARY_CAMERA_NAME]
        assert isinstance(camera, CameraConfig)
        return camera
