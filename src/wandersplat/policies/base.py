"""The policy interface: capabilities, observations and replies. docs/policies.md has a complete example."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from wandersplat.sim.actions import CameraPitch, PoseDeltas, Step, Waypoints
from wandersplat.sim.rules import Rules
from wandersplat.utils.errors import InputError

__all__ = [
    "Action",
    "CameraPitch",
    "Observation",
    "Policy",
    "PolicyCapabilities",
    "PoseDeltas",
    "Reply",
    "Step",
    "Unavailable",
    "Unparsable",
    "Waypoints",
]

MAX_HISTORY_STEPS = 1000
TRACK_KEYS = ("frame_steps", "track_body")
MAP_KEYS = ("occupancy", "top_view", "start_pixel", "map_pixel")


@dataclass(frozen=True)
class Action:
    """Body-frame velocities, which are held until the next query.

    Attributes:
        vx: Forward speed, in m/s.
        vy: Speed to the right, in m/s. It is ignored unless the policy is holonomic.
        yaw_rate: Counter-clockwise angular velocity, in rad/s.
    """

    vx: float = 0.0
    vy: float = 0.0
    yaw_rate: float = 0.0


@dataclass(frozen=True)
class PolicyCapabilities:
    """The inputs that a policy requests. It is read once, and nothing else is rendered or computed.

    Attributes:
        context_size: Number of frames in `images`. With 0, no image is rendered.
        holonomic: Whether `Action.vy` is applied.
        needs_goal_image: Adds `goal_image`.
        rgb_normalize: Whether images in the tensor form are float32 in [0, 1] instead of uint8.
        needs_depth: Adds `depth`.
        frame_spacing: Number of simulator steps between the frames of `images`.
        frame_spacing_s: The same in seconds, rounded to an integer number of steps. It overrides `frame_spacing`.
        needs_track: Adds `frame_steps` and `track_body`.
        needs_map: Adds `occupancy`, `top_view`, `start_pixel` and `map_pixel`.
        new_frames: Whether `images` is instead every frame since the previous query, up to `context_size` of them.
        tensors: Whether `act_batch` receives one dict of batched tensors on the renderer's device.
        privileged: Adds `shortest_route`, and allows the keys that the task withholds. The results record it.
        observation_keys: Further keys of the robot's or the task's sensors, such as `lidar.ranges`.

    Raises:
        InputError: If a value is out of range, or two values are incompatible.
    """

    context_size: int
    holonomic: bool = False
    needs_goal_image: bool = False
    rgb_normalize: bool = True
    needs_depth: bool = False
    frame_spacing: int = 1
    frame_spacing_s: float | None = None
    needs_track: bool = False
    needs_map: bool = False
    new_frames: bool = False
    tensors: bool = False
    privileged: bool = False
    observation_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _validate_integer("context_size", self.context_size, minimum=0)
        _validate_integer("frame_spacing", self.frame_spacing, minimum=1)
        keys = self.observation_keys
        if not isinstance(keys, tuple | list | set | frozenset) or not all(isinstance(key, str) for key in keys):
            raise InputError(f"PolicyCapabilities.observation_keys is {keys!r}, expected a tuple of strings.")
        # Sorted, so that the stored capabilities of a run do not depend on the iteration order of a set.
        object.__setattr__(self, "observation_keys", tuple(sorted(set(keys))))

        history_steps = self.context_size * self.frame_spacing
        if history_steps > MAX_HISTORY_STEPS:
            raise InputError(
                f"PolicyCapabilities.context_size x frame_spacing is {history_steps}, "
                f"and the maximum is {MAX_HISTORY_STEPS}. Reduce one of them."
            )
        requested_keys = self.requested_keys
        has_track = not requested_keys.isdisjoint(TRACK_KEYS)
        if self.new_frames and (self.tensors or not self.context_size or self.frame_spacing > 1 or has_track):
            raise InputError(
                "PolicyCapabilities.new_frames requires a positive context_size, "
                "and is incompatible with tensors, frame_spacing and needs_track."
            )
        if self.needs_map and self.tensors:
            raise InputError(
                "PolicyCapabilities.needs_map is incompatible with tensors, because maps differ in size. "
                "Set one of them to False."
            )

    @property
    def requested_keys(self) -> frozenset[str]:
        """The keys that `observation_keys` and the `needs_` fields add to the default ones."""
        keys = set(self.observation_keys)
        if self.needs_depth:
            keys.add("depth")
        if self.needs_goal_image:
            keys.add("goal_image")
        if self.needs_track:
            keys.update(TRACK_KEYS)
        if self.needs_map:
            keys.update(MAP_KEYS)
        return frozenset(keys)

    def compute_frame_spacing(self, dt: float) -> int:
        """Return the number of steps between the frames of `images`, for steps of `dt` seconds."""
        if self.frame_spacing_s:
            return max(round(self.frame_spacing_s / dt), 1)
        return self.frame_spacing


def _validate_integer(name: str, value: Any, *, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"PolicyCapabilities.{name} is {value!r}, expected an integer of at least {minimum}.")


class Unavailable(Exception):
    """A dependency of the policy is temporarily unavailable. A policy raises it, or returns it as a reply.

    The episode restarts. After repeated failures it remains unscored, and a resumed run retries it.
    """


@dataclass(frozen=True)
class Unparsable:
    """The reply for a model output that cannot be parsed. It ends the episode, which is scored as a failure."""


Observation = dict[str, Any]
Reply = Action | Step | Sequence[Step] | PoseDeltas | Waypoints | CameraPitch | Unparsable | Unavailable


class Policy:
    """Base class of policies. Inheriting is optional: any class with these members is accepted.

    One object serves many episodes concurrently, so it must key its state by the observation's `session_id`.

    Attributes:
        capabilities: The inputs that the policy requests.
        identity: JSON that identifies the weights, if the policy's config and files do not.
        max_episodes: Maximum number of concurrent episodes, or None for no limit.
    """

    capabilities: PolicyCapabilities
    identity: Any = None
    max_episodes: int | None = None

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Receive the rules once, before `capabilities` is read and any episode starts.

        A policy that also needs the fields that `Rules` lacks can define `prepare_simulation(config, query_every_n)`.
        It receives the `SimulationConfig`, and is called instead of this method wherever that config is known.

        Args:
            rules: The flat form of the simulation config.
            query_every_n: Number of steps for which an `Action` is held.

        Raises:
            InputError: If the policy does not support the rules.
        """

    def reset(self, session_id: str) -> None:
        """Start or restart an episode, and discard any state that is stored under `session_id`."""

    def act(self, observation: Observation) -> Reply:
        """Return the reply to the observation of one episode."""
        raise NotImplementedError(f"{type(self).__name__} defines neither act nor act_batch.")

    def act_batch(self, observations: Any) -> Any:
        """Return one reply for each of a list of observations, or for a dict of tensors if `capabilities.tensors`."""
        return [self.act(observation) for observation in observations]

    def finish(self, session_id: str) -> dict[str, Any] | None:
        """End an episode. A returned JSON mapping is stored as the episode's `notes`."""
        return None
