"""The `generated` dataset: a procedural scene and its episodes, computed from seeds without any file."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from msgspec import Meta

from wandersplat.datasets.registry import DatasetConfig, SceneListing
from wandersplat.datasets.sampling import GoalSamplerFactory, PointGoalSampler, sample_episodes
from wandersplat.datasets.scene import Scene, SceneSource
from wandersplat.datasets.selection import SelectionConfig, select_episode_range
from wandersplat.navmesh import Body
from wandersplat.utils.config_parser import dump_config, validate_config
from wandersplat.utils.storage import compute_digest

if TYPE_CHECKING:
    from wandersplat.datasets.generated import GeneratedScene


@dataclass(frozen=True, kw_only=True)
class GeneratedDatasetConfig(DatasetConfig):
    """One procedural scene, with the id `KIND_SEED`. It is selected by `dataset.type=generated`.

    Attributes:
        kind: The kind of scene. This and the next three fields are the arguments of `generate`.
        seed: Seed of the layout and the Gaussians.
        num_gaussians: Number of Gaussians, or None for the default of the kind.
        size_m: The two side lengths in metres, or None for the default of the kind.
        episode_count: Number of episodes. They are sampled for the default body, like those of a file.
        episode_seed: Seed of the episodes.
    """

    type: ClassVar[str] = "generated"

    kind: Literal["flat", "street", "block"] = "flat"
    seed: Annotated[int, Meta(ge=0)] = 0
    num_gaussians: Annotated[int, Meta(ge=1)] | None = None
    size_m: tuple[float, float] | None = None
    episode_count: Annotated[int, Meta(ge=1, le=100_000)] = 100
    episode_seed: Annotated[int, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        validate_config(self, "dataset")

    def create_adapter(self) -> "GeneratedAdapter":
        return GeneratedAdapter(self)

    def create_sampling_adapter(self, create_goal_sampler: GoalSamplerFactory) -> "GeneratedAdapter":
        return GeneratedAdapter(self, create_goal_sampler)


class GeneratedAdapter:
    """Generates the scene in each process that needs it."""

    def __init__(self, config: GeneratedDatasetConfig, create_goal_sampler: GoalSamplerFactory | None = None) -> None:
        self._create_goal_sampler = create_goal_sampler
        self._config = config
        self._scene_id = f"{config.kind}_{config.seed}"

    def list_scenes(self, selection: SelectionConfig) -> SceneListing:
        """Sample the episodes. This builds the ground, so it imports Numba."""
        from wandersplat.datasets.instructions import InstructionGenerator

        config = self._config
        scene_ids = selection.read_scene_ids() or [self._scene_id]
        unreadable = {
            scene_id: f"scene_id is {scene_id}, but dataset.kind and dataset.seed generate only {self._scene_id}."
            for scene_id in scene_ids
            if scene_id != self._scene_id
        }
        if self._scene_id not in scene_ids:
            return SceneListing([], unreadable)

        body = Body()
        scene = self._generate_scene(include_splats=self._create_goal_sampler is not None).scene(self._scene_id, body)
        instruction_generator = InstructionGenerator(scene.ground, scene.labels or (), body_radius_m=body.radius_m)
        episodes = sample_episodes(
            scene,
            count=config.episode_count,
            seed=config.episode_seed,
            create_goal_sampler=self._create_goal_sampler or PointGoalSampler,
        )
        scene_arguments = json.dumps([config.kind, config.seed, config.num_gaussians, config.size_m])
        source = SceneSource(
            self._scene_id,
            instruction_generator.add_instructions(episodes),
            self,
            locations={f"dataset.{name}": value for name, value in dump_config(config).items()},
            content_digest=compute_digest([memoryview(scene_arguments.encode())]),
        )
        return SceneListing(select_episode_range([source], selection.start_idx, selection.end_index), unreadable)

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        """Generate the scene. See `DatasetAdapter`."""
        return self._generate_scene(include_splats=include_splats).scene(source.scene_id, body)

    def _generate_scene(self, *, include_splats: bool) -> "GeneratedScene":
        from wandersplat.datasets.generated import generate

        config = self._config
        # The layout does not depend on the number of Gaussians, and the generator's minimum is one.
        num_gaussians = config.num_gaussians if include_splats else 1
        return generate(config.kind, seed=config.seed, num_gaussians=num_gaussians, size_m=config.size_m)
