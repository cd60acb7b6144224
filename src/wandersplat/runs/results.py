"""A scene's results file: wanderland-lab's schema version 1, with our fields beside its own."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from wandersplat.runs.header import FORMAT_VERSION
from wandersplat.runs.migrations import convert_stored_json, migrate_document
from wandersplat.runs.records import EpisodeOutcome, FailedEpisode, SkippedEpisode
from wandersplat.runs.serialization import SerializedEpisode, StoredRecord, deserialize_record, serialize_episode
from wandersplat.runs.summary import summarize_episodes
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import read_json_file

WANDERLAND_SCHEMA_VERSION = 1


class _ResultsFile(msgspec.Struct, kw_only=True):
    """The keys that are not run metadata. Those that can be recomputed have defaults."""

    scene_id: str
    schema_version: Any = None
    format_version: int
    complete: Any = None
    policy: str
    summary: Any = None
    skipped: list[SkippedEpisode] = []
    errors: list[FailedEpisode] = []
    episode_ids: list[int | str]
    episodes: list[StoredRecord]


class Results:
    """The results of one scene. Episodes may be added in any order, and are listed in the dataset's.

    Args:
        scene_id: The scene.
        policy: The policy's name.
        episode_ids: Every episode of the scene that the run includes, whether or not it has been run.
        run: Further top-level keys: the rules, the policy's config, data digests and versions.
    """

    def __init__(self, *, scene_id: str, policy: str, episode_ids: Sequence[int | str], run: dict[str, Any]) -> None:
        self.scene_id = scene_id
        self.policy = policy
        self.episode_ids = list(episode_ids)
        self.run = run
        self._episodes_by_id: dict[str, SerializedEpisode] = {}

    @property
    def episodes(self) -> list[SerializedEpisode]:
        return [self._episodes_by_id[key] for key in map(str, self.episode_ids) if key in self._episodes_by_id]

    def add_episode(self, episode: EpisodeOutcome | SerializedEpisode) -> None:
        """Add an episode, or replace the one with the same id."""
        serialized = episode if isinstance(episode, SerializedEpisode) else serialize_episode(episode)
        self._episodes_by_id[str(serialized.summary.episode_id)] = serialized

    def summary(self) -> dict[str, Any]:
        """Return the file's `summary`."""
        summaries = [episode.summary for episode in self.episodes]
        return msgspec.to_builtins(summarize_episodes(summaries, num_total=len(self.episode_ids)))

    def to_json(self) -> str:
        """Return the text of the results file."""
        summaries = [episode.summary for episode in self.episodes]
        summary = summarize_episodes(summaries, num_total=len(self.episode_ids))
        document = {
            "scene_id": self.scene_id,
            "schema_version": WANDERLAND_SCHEMA_VERSION,
            "format_version": FORMAT_VERSION,
            "complete": summary.is_complete,
            "policy": self.policy,
            "summary": summary,
            **self.run,
            "skipped": [episode for episode in summaries if isinstance(episode, SkippedEpisode)],
            "errors": [episode for episode in summaries if isinstance(episode, FailedEpisode)],
            "episode_ids": self.episode_ids,
        }
        members = {key: json.dumps(value, indent=2) for key, value in msgspec.to_builtins(document).items()}
        # Each episode takes one line. Indented, each number of each trajectory would take a line.
        records = [episode.record_json.decode() for episode in self.episodes if episode.record_json]
        members["episodes"] = _format_json_block("[]", records)
        return _format_json_block("{}", [f"{json.dumps(key)}: {text}" for key, text in members.items()]) + "\n"


def read_results(path: str | Path) -> Results:
    """Open a results file, and recompute its scores from its trajectories. It needs neither the policy nor the scene.

    Raises:
        InputError: If the file is missing, is corrupt, has a newer format, or was not written by Wandersplat.
    """
    path = Path(path)
    content = read_json_file(path)
    if not isinstance(content, dict) or "format_version" not in content:
        cause = "no such file" if content is None else "it has no trajectories to score"
        raise InputError(f"{path}: {cause}. Give a results file that `wandersplat benchmark` wrote.")
    content = migrate_document(content, path)
    stored = convert_stored_json(content, _ResultsFile, path)
    run = {key: value for key, value in content.items() if key not in _ResultsFile.__struct_fields__}
    results = Results(scene_id=stored.scene_id, policy=stored.policy, episode_ids=stored.episode_ids, run=run)
    try:
        for outcome in (*map(deserialize_record, stored.episodes), *stored.skipped, *stored.errors):
            results.add_episode(outcome)
    except (ValueError, ArithmeticError) as error:
        raise InputError(f"{path}: an episode's values are inconsistent ({str(error)[:200]}). Restore it.") from error
    return results


def _format_json_block(brackets: str, items: list[str]) -> str:
    indented_items = ",\n".join("  " + item.replace("\n", "\n  ") for item in items)
    return f"{brackets[0]}\n{indented_items}\n{brackets[1]}"
