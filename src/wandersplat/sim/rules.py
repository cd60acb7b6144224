"""`Rules`, the flat form of the simulation config, and `Reward`. docs/rules.md explains each field."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wandersplat.navmesh import Body
from wandersplat.render import Camera
from wandersplat.sim.collision import CollisionConfig, Motion
from wandersplat.sim.sensors.camera import CameraConfig, FieldOfViewDeg, ImageSidePx, NearPlaneM
from wandersplat.sim.sensors.mount import MountHeightM
from wandersplat.sim.tasks.base import StartHeading, Task, TaskConfig, TaskContext
from wandersplat.utils.config_parser import parse_config, validate_config

# The ranges that `Rules` shares with the nested configs.
TimeStepS = Annotated[float, Meta(ge=0.001, le=60)]
GreyLevel = Annotated[float, Meta(ge=0, le=1)]
ShiftLimitM = Annotated[float, Meta(ge=0, le=5)]
ForwardStepM = Annotated[float, Meta(ge=0.001, le=100)]
TurnStepDeg = Annotated[float, Meta(ge=0.001, le=180)]
StepLimit = Annotated[int, Meta(ge=1, le=100_000)]
StuckStepCount = Annotated[int, Meta(ge=1)]
StuckRadiusM = Annotated[float, Meta(ge=0, le=100)]
RecoveryCount = Annotated[int, Meta(ge=0, le=100)]


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The flat form of `SimulationConfig`, which users construct and `Policy.prepare` receives.

    The defaults are those of the `wanderland` preset. `sim.config.ENV_KEYS` maps each field to the nested field that
    documents it. The set of fields is fixed, because stored runs and checkpoints contain it.

    Raises:
        InputError: If a value has the wrong type or is out of range. The name in `task` is looked up on first use, so
            that a policy server accepts the rules of a task that is installed only on its client.
    """

    task: str = "point_goal"
    start_heading: StartHeading = "auto"
    dt: TimeStepS = 0.1

    width: ImageSidePx = 640
    height: ImageSidePx = 360
    hfov_deg: FieldOfViewDeg = 90.0
    camera_height_m: MountHeightM = 1.2
    near_m: NearPlaneM = 0.01
    background: GreyLevel = 0.0

    body_radius_m: Annotated[float, Meta(ge=0, le=5)] = 0.2
    body_height_m: Annotated[float, Meta(ge=0.1, le=5)] = 1.2
    climb_m: Annotated[float, Meta(ge=0, le=2)] = 0.25
    hole_m: Annotated[float, Meta(ge=0, le=5)] = 0.3
    slope_deg: Annotated[float, Meta(ge=0, le=90)] = 45.0
    max_shift_m: ShiftLimitM = 1.0

    motion: Motion = "continuous"
    slide: bool = True
    forward_step_m: ForwardStepM = 0.25
    turn_step_deg: TurnStepDeg = 15.0

    max_steps: StepLimit = 3000
    stuck_steps: StuckStepCount = 100
    stuck_radius_m: StuckRadiusM = 0.1
    stall_recoveries: RecoveryCount = 0

    def __post_init__(self) -> None:
        validate_config(self, "env")
        CollisionConfig(motion=self.motion, slide=self.slide)  # Validates the combination.

    @property
    def shows_goal(self) -> bool:
        """Whether the task allows a policy that is not privileged to read the goal position."""
        return "goal_body" in self.create_task().observation_keys

    @property
    def ends_on_arrival(self) -> bool:
        """Whether reaching the goal radius ends an episode. Otherwise the policy must send STOP."""
        return self.create_task().ends_on_arrival

    @property
    def camera(self) -> Camera:
        """The ideal pinhole with the primary camera's size and field of view.

        Raises:
            InputError: If `hfov_deg` exceeds 179, as that of a fisheye may.
        """
        camera = CameraConfig(width=self.width, height=self.height, hfov_deg=self.hfov_deg, near_m=self.near_m)
        return camera.intrinsics

    @property
    def body(self) -> Body:
        """The robot's body, for which a scene's ground is built."""
        return Body(
            radius_m=self.body_radius_m,
            height_m=self.body_height_m,
            climb_m=self.climb_m,
            hole_m=self.hole_m,
            slope_deg=self.slope_deg,
        )

    def create_task(self, task_config: TaskConfig | None = None) -> Task:
        """Construct the task of `task_config`, or else the task named by `task` with its default config.

        Raises:
            InputError: If no task has that name.
        """
        context = TaskContext(
            dt=self.dt, max_steps=self.max_steps, start_heading=self.start_heading, max_shift_m=self.max_shift_m
        )
        return parse_config(TaskConfig, task_config or self.task, prefix="task").create_task(context)


@dataclass(frozen=True, kw_only=True)
class Reward:
    """The weights of the training reward.

    Attributes:
        progress: Per metre by which the geodesic distance to the goal decreases.
        success: At the end of a successful episode.
        collision: Per step that collides.
        time: Per step.
    """

    progress: float = 1.0
    success: float = 2.5
    collision: float = -0.02
    time: float = -0.002
