"""A stored evaluation, as the Python API returns it."""

from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from wandersplat.runs.header import PolicyMetadata
from wandersplat.runs.records import EpisodeRecord
from wandersplat.runs.run_directory import RunDirectory, index_manifest
from wandersplat.runs.serialization import AnyEpisodeSummary, ScoredEpisode
from wandersplat.runs.summary import RunSummary, summarize_episodes
from wandersplat.utils.errors import InputError

SUMMARY_NAME = "summary.json"
_SPLIT_KEY = "dataset.split"


class _SummaryFile(msgspec.Struct):
    bad_scenes: dict[str, str] = {}


class Run:
    """A snapshot of an evaluation's run directory, which may be unfinished or still being written.

    Attributes:
        directory: Access to the stored files.
        header: The policy, simulation config and seed.
        policy_metadata: What the built policy reported, including the inputs that it received.
        manifest: The episodes that the run includes, by scene.

    Raises:
        InputError: If the directory holds no evaluation, or one with a newer format.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self.directory = directory
        self.header = directory.read_evaluation_header()
        self.policy_metadata = directory.read_policy_metadata() or PolicyMetadata()
        self.manifest = directory.read_manifest()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, policy={self.label!r})"

    @property
    def path(self) -> Path:
        return self.directory.path

    @property
    def episode_count(self) -> int:
        """The number of episodes that the run includes, whether or not they have been run."""
        return sum(map(len, self.manifest.values()))

    @cached_property
    def episodes(self) -> list[AnyEpisodeSummary]:
        """The summary of each stored episode, in the dataset's order: scored, skipped or failed."""
        summaries = {summary.key: summary for summary in self.directory.read_summaries(self.manifest)}
        return [summaries[key] for key in index_manifest(self.manifest) if key in summaries]

    @cached_property
    def scored_episodes(self) -> list[ScoredEpisode]:
        """The episodes that have `success` and `metrics`."""
        return [episode for episode in self.episodes if isinstance(episode, ScoredEpisode)]

    @cached_property
    def summary(self) -> RunSummary:
        """Means and counts over all scenes. It raises `InputError` if the expert intervened."""
        self.validate_unassisted()
        return summarize_episodes(self.episodes, num_total=self.episode_count)

    @cached_property
    def scene_summaries(self) -> dict[str, RunSummary]:
        """Means and counts by scene id. It raises `InputError` if the expert intervened."""
        self.validate_unassisted()
        episodes_by_scene: dict[str, list[AnyEpisodeSummary]] = {scene_id: [] for scene_id in self.manifest}
        for episode in self.episodes:
            episodes_by_scene[episode.scene_id].append(episode)
        return {
            scene_id: summarize_episodes(episodes, num_total=len(self.manifest[scene_id]))
            for scene_id, episodes in episodes_by_scene.items()
        }

    @cached_property
    def unreadable_scenes(self) -> dict[str, str]:
        """The reason, by scene id, for each requested scene whose episodes could not be listed."""
        summary_file = self.directory.read_file(SUMMARY_NAME, _SummaryFile) or _SummaryFile()
        return {
            scene_id: reason for scene_id, reason in summary_file.bad_scenes.items() if scene_id not in self.manifest
        }

    @cached_property
    def pooled_split_names(self) -> list[str]:
        """The names of the splits, if release 0.2.0 has mixed the episodes of several in this directory."""
        if self.header.simulation is not None:
            return []
        paths = [self.directory.read_locations(scene_id).get(_SPLIT_KEY) for scene_id in self.manifest]
        names = {PurePosixPath(str(path)).stem for path in paths if path}
        return sorted(names) if len(names) > 1 else []

    @property
    def label(self) -> str:
        """The policy's name, with the qualifiers that a reader needs to compare its scores."""
        identity = self.policy_metadata.policy_identity
        qualifiers = [
            self.header.policy_tag,
            self.policy_metadata.privileged and "privileged",
            self.header.is_selection and "chosen episodes",
            self.pooled_split_names and f"pooled splits: {', '.join(self.pooled_split_names)}",
            self._has_unrecorded_goal_input() and "given the goal",
            self.header.policy_settings.get("prompt_type"),
            _get_nested(identity, "label"),
            # A server's handshake describes the served policy as the header describes a local one.
            _get_nested(identity, "policy_settings", "prompt_type"),
            _get_nested(identity, "policy_identity", "label"),
        ]
        return self.header.policy + "".join(f" ({qualifier})" for qualifier in qualifiers if qualifier)

    def read_record(self, scene_id: str, episode_id: int | str) -> EpisodeRecord:
        """Return the trajectory and commands of a scored episode.

        Raises:
            InputError: If that episode has no record.
        """
        return self.directory.read_record(scene_id, episode_id)

    def validate_unassisted(self) -> None:
        """Raise `InputError` if the expert intervened. Omitting those episodes would keep only the easy ones."""
        assisted_count = sum(episode.expert_intervened for episode in self.scored_episodes)
        if assisted_count:
            raise InputError(
                f"{self.path}: the expert intervened in {assisted_count} episodes, so the scores are not the policy's."
            )

    def _has_unrecorded_goal_input(self) -> bool:
        """Return whether release 0.2.0, which recorded no inputs, ran GN-Bench episodes as goal reaching."""
        if self.policy_metadata.policy_inputs is not None:
            return False
        return any(episode.ends_on_arrival and episode.gn0_distances_m for episode in self.scored_episodes)


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
