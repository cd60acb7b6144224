"""`wandersplat.evaluate`."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wandersplat.api.jobs import EpisodeData, prepare_evaluation, select_run_directory
from wandersplat.api.policy_sources import ConfiguredPolicy, PolicyFunction, PolicyObject, PolicySource
from wandersplat.api.scenes import PathLike, get_dataset_class, store_run_episodes
from wandersplat.configs.resolution import resolve_named_policy
from wandersplat.configs.schema import NamedPolicyConfig
from wandersplat.datasets.registry import DatasetConfig, find_scene_sources, infer_dataset_class
from wandersplat.datasets.scene import Episode, Scene, SceneSource
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.evaluation.config import RunnerConfig
from wandersplat.evaluation.perturbations import select_perturbation
from wandersplat.evaluation.result_writers import ResultWriter
from wandersplat.exporters.base import ExporterConfig
from wandersplat.runs.records import EpisodeSummary
from wandersplat.runs.run import Run
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.sim.config import PRESETS, SimulationConfig, get_preset_variant
from wandersplat.sim.robot_files import RobotLike, load_robot
from wandersplat.sim.rules import Rules
from wandersplat.utils.config_parser import dump_config, parse_config
from wandersplat.utils.errors import InputError

logger = logging.getLogger(__name__)

type SimulationLike = SimulationConfig | Rules | str | Mapping[str, Any] | None


def evaluate(
    policy: Any,
    *,
    scenes: Scene | Sequence[Scene] | None = None,
    episodes: Iterable[Episode] | None = None,
    dataset: DatasetConfig | Mapping[str, Any] | None = None,
    selection: SelectionConfig | Mapping[str, Any] | None = None,
    output_directory: PathLike | None = None,
    simulation: SimulationLike = None,
    robot: RobotLike | None = None,
    runner: RunnerConfig | Mapping[str, Any] | None = None,
    exporters: Sequence[ExporterConfig | Mapping[str, Any] | str] = (),
    perturbation: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    policy_settings: Mapping[str, Any] | None = None,
    policy_tag: str | None = None,
    on_episode: Callable[[EpisodeSummary], None] | None = None,
) -> Run:
    """Score a policy in closed loop, and store the run. The same call resumes it.

    Give either `scenes` and `episodes`, or `dataset`. Every config may also be a mapping of its fields. As on
    the command line, a named policy's YAML or checkpoint supplies the config values that the arguments leave unset.

    Args:
        policy: A policy object, which runs in this thread; the name of a policy YAML, such as `"oracle"`; or a
            picklable class or function that returns a policy. The last two run in worker processes. To resume, an
            object or a function needs the policy's `identity` or `policy_tag`.
        scenes: Loaded scenes, whose grounds must have been built for the simulation's body.
        episodes: Episodes of those scenes.
        dataset: A dataset on disk, such as `{"split": "test_seen.parquet"}` or
            `{"scene": "scan.ply", "episodes_json": "scan.json"}`.
        selection: The scenes and the episode range of `dataset`, such as `{"scene_ids": ["ID"], "subset": 50}`.
        output_directory: The run directory. The default is `results/POLICY`.
        simulation: A full config; the name of a preset; or `Rules` or overrides such as `{"env.width": 128}`, which
            apply to the preset that the data selects.
        robot: The name of a robot, the path of its file, or a `RobotConfig`. It replaces the robot of `simulation`,
            except that overrides apply to it.
        runner: The batch size, the query rate and the workers.
        exporters: Exporters for each episode, such as `["video"]`.
        perturbation: Enable only this one of the perturbations of `evaluate_robustness`, or `none` or `all` of them.
        seed: The run's seed, which a policy YAML reads as `${seed}`, and the seed of all noise. The
            default is 0.
        device: The render device: `auto`, which is the default, `cpu`, `cuda` or `cuda:N`.
        policy_settings: Overrides of a named policy's YAML.
        policy_tag: A label for whatever distinguishes this policy from others of the same name.
        on_episode: Called with the summary of each episode once it is stored.

    Returns:
        The stored run. An exception in the policy fails that episode, and `run.summary` counts it, as it counts the
        episodes that were skipped or could not be run.

    Raises:
        InputError: If an argument or the data is invalid, or the directory holds another run or other files that this
            run would replace.
    """
    exporter_configs = [parse_config(ExporterConfig, exporter, prefix="exporters") for exporter in exporters]
    if (dataset is None) == (scenes is None and episodes is None) or (selection is not None and dataset is None):
        raise InputError("Give either `scenes` and `episodes`, or `dataset` and optionally `selection`.")

    if dataset is None:
        episodes_by_scene = _group_episodes([scenes] if isinstance(scenes, Scene) else scenes or [], episodes or [])
        dataset_class = _get_common_dataset_class(episodes_by_scene)
        default_preset = dataset_class.preset
    else:
        if not isinstance(dataset, DatasetConfig):
            dataset = parse_config(infer_dataset_class(dataset), dataset, prefix="dataset")
        dataset_class = type(dataset)
        default_preset = dataset.get_preset()

    resolved = None
    if isinstance(policy, str):
        preset_name = simulation if isinstance(simulation, str) and simulation in PRESETS else None
        flags = {"rules": preset_name, "env.device": device, "seed": seed, "policy_tag": policy_tag}
        resolved = resolve_named_policy(policy, policy_settings or {}, flags, default_preset=default_preset)
        defaults = resolved.config
        simulation = None if preset_name else simulation
    else:
        values = {name: value for name, value in {"device": device, "seed": seed}.items() if value is not None}
        defaults = parse_config(NamedPolicyConfig, {"simulation": PRESETS[default_preset], **values})
    if robot is not None and isinstance(simulation, Mapping):
        if "robot" in simulation:
            raise InputError("Both the argument `robot` and the key `robot` of `simulation` are set. Remove one.")
        simulation = {"robot": load_robot(robot), **simulation}
        robot = None
    simulation_config = _create_simulation_config(simulation, defaults.simulation, default_preset)
    if robot is not None:
        simulation_config = replace(simulation_config, robot=load_robot(robot))
    runner_config = parse_config(RunnerConfig, runner or {}, base=defaults.runner, prefix="runner")

    policy_source: PolicySource
    if resolved:
        policy_source = ConfiguredPolicy(resolved.reinterpolate_policy(dump_config(simulation_config), runner_config))
    else:
        policy_source = _wrap_policy(policy, policy_settings, policy_tag)
    if perturbation is not None:  # After the interpolations, so that the policy is the same under each perturbation.
        simulation_config = select_perturbation(simulation_config, perturbation)
    if isinstance(policy_source, PolicyObject):
        if runner_config.num_workers > 1 or runner_config.ray_address:
            raise InputError("A policy object runs in this process. For workers, give a function that builds it.")
        runner_config = replace(runner_config, in_process=True)

    data = EpisodeData(sources=[], include_gn0_scores=dataset_class.result_format == "gn0")
    extra_writers = []
    if isinstance(dataset, DatasetConfig):
        selection_config = parse_config(SelectionConfig, selection or {}, prefix="selection")
        sources, unreadable_scenes = find_scene_sources(
            dataset, selection_config, simulation_config.goal_sampler_factory
        )
        directory = select_run_directory(output_directory, policy_source.name, sources)
        data = replace(data, unreadable_scenes=unreadable_scenes, instruction_column=dataset.instruction_column)
    else:
        directory = select_run_directory(output_directory, policy_source.name, [])
        episodes_writer = _EpisodesFileWriter(directory, episodes_by_scene)
        sources = episodes_writer.create_sources(simulation_config)
        extra_writers.append(episodes_writer)

    prepare_evaluation(
        policy_source,
        replace(data, sources=sources),
        directory,
        simulation=simulation_config,
        runner=runner_config,
        exporter_configs=exporter_configs,
        device=defaults.device,
        seed=defaults.seed,
        extra_writers=extra_writers,
    ).run_job(on_episode or (lambda summary: None))
    run = Run(directory)
    _log_episode_errors(run)
    return run


class _EpisodesFileWriter(ResultWriter):
    """Stores the episodes of loaded scenes in the run directory, so that `report` and `view` can find them."""

    def __init__(self, directory: RunDirectory, episodes_by_scene: Mapping[Scene, list[Episode]]) -> None:
        super().__init__(directory)
        self._episodes_by_scene = episodes_by_scene
        self._paths = {scene: directory.path / "records" / scene.id / "episodes.json" for scene in episodes_by_scene}

    def create_sources(self, simulation: SimulationConfig) -> list[SceneSource]:
        for scene in self._episodes_by_scene:
            scene.validate_body(simulation.robot.body)
        return [
            SceneSource.from_scene(scene, episodes, self._paths[scene])
            for scene, episodes in self._episodes_by_scene.items()
        ]

    def on_run_start(self) -> None:
        for scene, episodes in self._episodes_by_scene.items():
            if scene.origin:
                store_run_episodes(self._paths[scene], episodes, scene)


def _group_episodes(scenes: Sequence[Scene], episodes: Iterable[Episode]) -> dict[Scene, list[Episode]]:
    if not all(isinstance(scene, Scene) for scene in scenes):
        raise InputError("`scenes` must hold the results of load_scene. For files on disk, give `dataset` instead.")
    scenes_by_id = {scene.id: scene for scene in scenes}
    if len(scenes_by_id) < len(scenes):
        raise InputError("Two of `scenes` have the same id. Load each with its own scene_id.")
    episodes_by_scene: dict[Scene, list[Episode]] = {scene: [] for scene in scenes}
    for episode in episodes:
        if not isinstance(episode, Episode):
            raise InputError("`episodes` must be one flat list of Episode, as from sample_episodes or load_episodes.")
        if episode.scene_id not in scenes_by_id:
            raise InputError(f"Episode {episode.id} belongs to scene {episode.scene_id}, which is not in `scenes`.")
        episodes_by_scene[scenes_by_id[episode.scene_id]].append(episode)
    if not scenes or not all(episodes_by_scene.values()):
        raise InputError("Give one or more `scenes`, and at least one of `episodes` for each.")
    return episodes_by_scene


def _get_common_dataset_class(scenes: Iterable[Scene]) -> type[DatasetConfig]:
    first_class, *other_classes = map(get_dataset_class, scenes)
    for other_class in other_classes:
        if (other_class.preset, other_class.result_format) != (first_class.preset, first_class.result_format):
            raise InputError(
                f"`scenes` mixes {first_class.type} and {other_class.type} scenes, which have different rules. "
                "Evaluate them in separate runs."
            )
    return first_class


def _create_simulation_config(
    simulation: SimulationLike, base: SimulationConfig, default_preset: str
) -> SimulationConfig:
    if isinstance(simulation, SimulationConfig):
        return simulation
    if isinstance(simulation, Rules):
        return SimulationConfig.from_rules(simulation, base)
    if isinstance(simulation, str) and simulation in PRESETS:
        return get_preset_variant(simulation, default_preset)
    if simulation is None or isinstance(simulation, Mapping):
        return base.apply_overrides(simulation or {})
    raise InputError(f"simulation is {simulation!r}. Give a config, overrides, or one of: {', '.join(PRESETS)}.")


def _wrap_policy(policy: Any, policy_settings: Mapping[str, Any] | None, policy_tag: str | None) -> PolicySource:
    if policy_settings:
        raise InputError("policy_settings applies only to a policy that is given by name.")
    if not isinstance(policy, type) and (hasattr(policy, "act") or hasattr(policy, "act_batch")):
        return PolicyObject(policy, policy_tag)
    if (callable(policy) and not hasattr(policy, "capabilities")) or isinstance(policy, type):
        return PolicyFunction(policy, policy_tag)
    raise InputError(f"policy is a {type(policy).__name__}, which defines neither act nor act_batch.")


def _log_episode_errors(run: Run) -> None:
    if failed_episodes := [episode for episode in run.scored_episodes if episode.error]:
        logger.warning(
            "The policy failed in %d episodes, first with: %s", len(failed_episodes), failed_episodes[0].error
        )
    if unscored_count := len(run.episodes) - len(run.scored_episodes):
        logger.warning(
            "%d of %d episodes have no score. run.episodes gives the reasons.", unscored_count, run.episode_count
        )
    for scene_id, reason in run.unreadable_scenes.items():
        logger.warning("Scene %s was left out: %s", scene_id, reason)
