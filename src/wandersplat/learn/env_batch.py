"""A batch of training envs with rewards and an endless supply of episodes. It does not depend on Gymnasium."""

from collections.abc import Sequence

import numpy as np

from wandersplat.datasets.sampling import STARTS_PER_GOAL
from wandersplat.learn.episode_sampler import EpisodeSampler, EpisodeStream
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.random import compute_text_key
from wandersplat.sim.rewards import RewardTracker, StepResult
from wandersplat.sim.rules import Reward
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.simulator import Simulator
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode

PREFETCH_FRACTION = 0.25  # Episodes that are prepared while the renderer works, relative to the number of envs.


class EnvBatch:
    """Supplies a simulator with episodes, and computes rewards.

    All envs draw from one episode stream, so that they share distance fields, except those that `seed_env` has given
    a stream of their own. Call `configure_observations` before the first reset.

    Args:
        num_envs: Number of envs.
        sampler: The distribution of episodes, and their scenes.
        simulation: The simulation config.
        reward: Weights of the reward terms.
        device: The render device.
        starts_per_goal: Candidate starts for each fresh goal of the shared stream.

    Attributes:
        simulator: Created by `configure_observations`.
    """

    def __init__(
        self,
        num_envs: int,
        sampler: EpisodeSampler,
        simulation: SimulationConfig,
        *,
        reward: Reward,
        device: str,
        starts_per_goal: int = STARTS_PER_GOAL,
    ) -> None:
        self.num_envs = num_envs
        self.sampler = sampler
        self.simulation = simulation
        self.device = device
        self._reward_tracker = RewardTracker(reward)
        self._starts_per_goal = starts_per_goal
        self._renderer: SceneRenderer | None = None
        self._scene_indices = dict.fromkeys(sampler.scenes, 0)
        self._shared_source = _EpisodeSource(EpisodeStream(sampler, np.random.default_rng(0), starts_per_goal))
        self._env_sources: dict[int, _EpisodeSource] = {}
        self._unique_ids: dict[int, str] = {}
        self._active_ids: set[str] = set()

    def configure_observations(self, request: ObservationRequest) -> None:
        """Create the simulator for `request`. Every env must then be reset.

        Raises:
            InputError: If a requested key is unknown, or the task withholds it.
        """
        if SensorRig(self.simulation, request).requires_renderer:
            self.create_renderer()
        self.sampler.set_observation_keys(request.keys)
        self.simulator = Simulator(
            self.simulation,
            request,
            num_envs=self.num_envs,
            renderer=self._renderer,
            idle_callback=self._prefetch_episodes,
        )

    def create_renderer(self) -> None:
        """Create the renderer and upload the scenes, unless that has been done. It must precede the first reset."""
        if self._renderer is None:
            renderer = SceneRenderer(self.simulation, device=self.device)
            self._scene_indices = {scene.id: renderer.add_scene(scene) for scene in self.sampler.scenes.values()}
            self._renderer = renderer

    def render_frames(self) -> np.ndarray:
        """Return the primary camera's current (num_envs, H, W, 3) images, whichever observations are configured."""
        request = ObservationRequest(keys=frozenset({"images"}))
        sensor_rig = SensorRig(self.simulation, request, num_envs=self.num_envs, renderer=self._renderer)
        env_ids = np.arange(self.num_envs)
        sensor_rig.reset_envs(self.simulator.state, env_ids)
        return sensor_rig.read_observations(self.simulator.state, env_ids)["images"][:, 0].numpy()

    def seed_shared_stream(self, rng: np.random.Generator, env_ids: np.ndarray) -> None:
        """Restart the shared episode stream from `rng`, and make the (B,) `env_ids` draw from it."""
        noise_seed = compute_text_key(str(rng.bit_generator.state))  # A draw from `rng` would change the episodes.
        self._shared_source = _EpisodeSource(EpisodeStream(self.sampler, rng, self._starts_per_goal), noise_seed)
        for env_id in env_ids.tolist():
            self._env_sources.pop(env_id, None)

    def seed_env(self, env_id: int, seed: int) -> None:
        """Give one env its own episode stream, which depends on `seed` and on no other env."""
        stream = EpisodeStream(self.sampler, np.random.default_rng(seed))
        self._env_sources[env_id] = _EpisodeSource(stream, seed, id_prefix=f"{seed}.")

    def reset_envs(
        self, env_ids: np.ndarray, *, scene_id: str | None = None, episode: ResolvedEpisode | None = None
    ) -> None:
        """Start a new episode in each of the (B,) `env_ids`.

        Args:
            env_ids: The envs.
            scene_id: Sample the episodes in this scene.
            episode: Start this episode instead of sampling.
        """
        if not len(env_ids):
            return
        env_id_list: Sequence[int] = env_ids.tolist()
        for env_id in env_id_list:
            self._active_ids.discard(self._unique_ids.pop(env_id, ""))
        episodes = []
        unique_ids = []
        noise_seeds = []
        for env_id in env_id_list:
            source = self._env_sources.get(env_id, self._shared_source)
            resolved = episode or source.stream.take_episode(scene_id)
            episodes.append(resolved)
            noise_seeds.append(source.noise_seed)
            unique_ids.append(self._reserve_id(env_id, source.create_id(resolved)))
        scene_indices = [self._scene_indices[resolved.scene.id] for resolved in episodes]
        self.simulator.reset_envs(env_ids, episodes, scene_indices, episode_ids=unique_ids, seeds=noise_seeds)

    def execute_commands(self, env_ids: np.ndarray, commands: np.ndarray, lengths: np.ndarray) -> StepResult:
        """Execute one action in each of `env_ids`. The arguments are those of `Simulator.execute_commands`."""
        self._reward_tracker.take_snapshot(self.simulator.state)
        self.simulator.execute_commands(env_ids, commands, lengths)
        return self._reward_tracker.compute_step_result(self.simulator.state, env_ids)

    def _reserve_id(self, env_id: int, episode_id: str) -> str:
        """Return an id that no running episode has, because a policy keys its state by session id."""
        while episode_id in self._active_ids:
            episode_id = f"{episode_id}.{env_id}"
        self._unique_ids[env_id] = episode_id
        self._active_ids.add(episode_id)
        return episode_id

    def _prefetch_episodes(self) -> None:
        if len(self._env_sources) < self.num_envs:
            self._shared_source.stream.prefetch_episodes(int(self.num_envs * PREFETCH_FRACTION))


class _EpisodeSource:
    """An episode stream, with a counter that distinguishes repetitions of an episode."""

    def __init__(self, stream: EpisodeStream, noise_seed: int = 0, id_prefix: str = "") -> None:
        self.noise_seed = noise_seed
        self.stream = stream
        self._id_prefix = id_prefix
        self._episode_count = 0

    def create_id(self, resolved: ResolvedEpisode) -> str:
        self._episode_count += 1
        return f"{resolved.episode.id}.{self._id_prefix}{self._episode_count}"
