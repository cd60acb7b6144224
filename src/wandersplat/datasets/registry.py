"""The dataset extension point: its config, its adapter protocol and its registry."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from wandersplat.datasets.sampling import GoalSamplerFactory
from wandersplat.datasets.scene import SceneLoader, SceneSource
from wandersplat.datasets.selection import SelectionConfig, select_episode_subset
from wandersplat.utils.errors import InputError
from wandersplat.utils.registry import ComponentConfig, Registry

DEFAULT_DATASET_TYPE = "wanderland"


class SceneListing(NamedTuple):
    """The scenes of a dataset.

    Attributes:
        sources: The scenes that have selected episodes.
        unreadable: For each requested scene whose episodes could not be read, the reason, by scene id.
    """

    sources: list[SceneSource]
    unreadable: dict[str, str]


class DatasetAdapter(SceneLoader, Protocol):
    """Reads one dataset format. It is sent to workers, so it must be picklable."""

    def list_scenes(self, selection: SelectionConfig) -> SceneListing:
        """List the scenes and episodes, without loading Gaussians.

        Args:
            selection: The adapter applies its scene ids and its episode range. The caller applies its subset.

        Raises:
            InputError: If the dataset as a whole cannot be read.
        """
        ...


class DatasetConfig(ComponentConfig):
    """Base class of dataset configs. Users set a field `NAME` as `dataset.NAME`.

    Attributes:
        preset: Name of the simulation preset that applies unless the user selects another.
        result_format: Selects the scores and result files: those of wanderland-lab or those of GN0.
    """

    registry = Registry(
        "datasets",
        {
            "generated": "wandersplat.datasets.generated_adapter:GeneratedDatasetConfig",
            "gn_matrix": "wandersplat.datasets.gn_matrix_adapter:GnMatrixDatasetConfig",
            "habitat": "wandersplat.datasets.habitat_adapter:HabitatDatasetConfig",
            "interiorgs": "wandersplat.datasets.gn_matrix_adapter:InteriorGsDatasetConfig",
            "scan": "wandersplat.datasets.scan_adapter:ScanDatasetConfig",
            "wanderland": "wandersplat.datasets.wanderland_adapter:WanderlandDatasetConfig",
        },
    )
    preset: ClassVar[str] = "wanderland"
    result_format: ClassVar[Literal["wanderland", "gn0"]] = "wanderland"

    @property
    def instruction_column(self) -> str | None:
        """The column that supplies the instructions, or None if the dataset has only one kind of instruction."""
        return None

    @classmethod
    def recognize_fields(cls, values: Mapping[str, Any]) -> bool:
        """Return whether the user's `values`, by field name, imply this type when `dataset.type` is not set.

        It must not raise for a missing or invalid file, which the adapter reports.
        """
        return False

    def get_preset(self) -> str:
        """Return `preset` or, if the rules depend on a field such as the task, its variant `PRESET_NAME`."""
        return self.preset

    def create_adapter(self) -> DatasetAdapter:
        """Create the adapter that reads this dataset."""
        raise NotImplementedError

    def create_sampling_adapter(self, create_goal_sampler: GoalSamplerFactory) -> DatasetAdapter:
        """Create the adapter for a task with its own goals. Only a dataset that samples its episodes uses them."""
        return self.create_adapter()


def infer_dataset_class(values: Mapping[str, Any]) -> type[DatasetConfig]:
    """Return the config class that `values`, by field name, select explicitly through `type` or else imply.

    Raises:
        InputError: If `type` is not registered.
    """
    registry = DatasetConfig.registry
    if "type" in values:
        return registry.get_class(str(values["type"]))
    for name in registry.list_names():
        config_class = registry.get_class(name)
        if config_class.recognize_fields(values):
            return config_class
    return registry.get_class(DEFAULT_DATASET_TYPE)


def find_scene_sources(
    config: DatasetConfig,
    selection: SelectionConfig | None = None,
    create_goal_sampler: GoalSamplerFactory | None = None,
) -> SceneListing:
    """Find the selected episodes of a dataset.

    Args:
        config: The dataset.
        selection: The scenes and episodes to keep. The default is all.
        create_goal_sampler: The task's distribution of goals, if it has its own.

    Returns:
        At least one source, and the reason for each requested scene that could not be read.

    Raises:
        InputError: If the dataset is unreadable, or the selection contains no episode.
    """
    selection = selection or SelectionConfig()
    adapter = config.create_sampling_adapter(create_goal_sampler) if create_goal_sampler else config.create_adapter()
    sources, unreadable = adapter.list_scenes(selection)
    if not sources and unreadable:
        raise InputError(next(iter(unreadable.values())))
    if not sources:
        raise InputError(
            f"The {config.type} dataset has no episodes from dataset.start_idx={selection.start_idx} to "
            f"dataset.end_idx={selection.end_idx}. Check the range and the episodes file."
        )
    if selection.subset is not None:
        sources = select_episode_subset(sources, selection.subset, selection.subset_seed)
    return SceneListing(sources, unreadable)


def find_all_scene_sources(
    config: DatasetConfig,
    selection: SelectionConfig | None = None,
    create_goal_sampler: GoalSamplerFactory | None = None,
) -> list[SceneSource]:
    """Like `find_scene_sources`, for training, where an omitted scene would change the result.

    Raises:
        InputError: If any requested scene is unreadable, or the selection contains no episode.
    """
    sources, unreadable = find_scene_sources(config, selection, create_goal_sampler)
    if unreadable:
        raise InputError(next(iter(unreadable.values())))
    return sources
