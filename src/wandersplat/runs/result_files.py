"""The files of a run directory that are derived from its records, for other tools to read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wandersplat.runs.gn0_scores import create_gn0_log
from wandersplat.runs.header import FORMAT_VERSION
from wandersplat.runs.results import Results
from wandersplat.runs.run import SUMMARY_NAME, Run
from wandersplat.runs.run_directory import HEADER_NAME, RunDirectory
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.utils.credentials import redact_credentials
from wandersplat.utils.identifiers import encode_file_name
from wandersplat.utils.owned_files import owned_path, record_ownership, validate_replaceable
from wandersplat.utils.storage import write_text_atomically

REPORT_NAME = "report.html"
LEDGER_NAME = ".written"
# A run directory without a ledger has its derived files recognised by these signatures.
_SIGNATURES = {
    SUMMARY_NAME: b'{\n  "format_version"',
    "*/*_benchmark_results.json": b'\n  "format_version"',
    REPORT_NAME: b"<title>Wandersplat report</title>",
}


def get_results_path(run_path: Path, scene_id: str) -> Path:
    """Return the path of a scene's results file."""
    return run_path / scene_id / f"{scene_id}_benchmark_results.json"


def get_gn0_log_path(run_path: Path, session_id: str) -> Path:
    """Return the path of an episode's log in GN0's layout."""
    return run_path / "log" / f"{encode_file_name(session_id)}.json"


def validate_derived_file(run_path: Path, path: Path) -> None:
    """Raise `InputError` if rewriting the derived file `path` would replace content of the user's."""
    validate_replaceable(path, _open_ledger(run_path))


@contextmanager
def derived_path(run_path: Path, path: Path) -> Iterator[Path]:
    """As `owned_path`, with a ledger that moves with the run directory."""
    with owned_path(path, _open_ledger(run_path)) as temporary_path:
        yield temporary_path


def write_scene_results(directory: RunDirectory, scene_id: str, episode_ids: Sequence[int | str]) -> None:
    """Write a scene's results file from its stored episodes."""
    metadata = msgspec.to_builtins(directory.read_evaluation_header())
    metadata |= msgspec.to_builtins(directory.read_policy_metadata())
    del metadata["format_version"], metadata["job"]
    for key in ("policy_settings", "policy_identity"):  # An earlier release may have stored a credential.
        metadata[key] = redact_credentials(metadata[key])
    metadata["data"] = directory.read_data_digests(scene_id)
    results = Results(scene_id=scene_id, policy=metadata.pop("policy"), episode_ids=episode_ids, run=metadata)
    for episode in directory.iter_episodes(scene_id, include_records=True):
        results.add_episode(episode)
    with derived_path(directory.path, get_results_path(directory.path, scene_id)) as temporary_path:
        temporary_path.write_text(results.to_json(), encoding="utf-8")


def write_summary(directory: RunDirectory, unreadable_scenes: Mapping[str, str]) -> None:
    """Write `summary.json`, which covers every episode that any command here was asked to run.

    Args:
        directory: The run directory.
        unreadable_scenes: Reasons by scene id, in addition to the stored ones.
    """
    run = Run(directory)
    unreadable_scenes = {
        scene_id: reason
        for scene_id, reason in {**run.unreadable_scenes, **unreadable_scenes}.items()
        if scene_id not in run.manifest
    }
    document = {
        "format_version": FORMAT_VERSION,
        "complete": run.summary.is_complete and not unreadable_scenes,
        "policy_inputs": run.policy_metadata.policy_inputs,
        "summary": run.summary,
        "bad_scenes": unreadable_scenes,
        "scenes": run.scene_summaries,
    }
    with derived_path(directory.path, directory.path / SUMMARY_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(msgspec.to_builtins(document), indent=2), encoding="utf-8")


def write_gn0_log(run_path: Path, episode: ScoredEpisode) -> None:
    """Write an episode's log. GN0's keys hold GN0's values, and ours are under the key `wandersplat`."""
    gn0_result = episode.get_gn0_result()
    if gn0_result is None:  # GN0 defines no score for an episode that ends on arrival.
        return
    log = create_gn0_log(gn0_result, episode.session_id, episode.goal_radius_m)
    log["wandersplat"] = {"termination": episode.termination, **msgspec.to_builtins(episode.metrics)}
    write_text_atomically(get_gn0_log_path(run_path, episode.session_id), json.dumps(log, indent=2))


def _open_ledger(run_path: Path) -> Path:
    ledger_directory = run_path / LEDGER_NAME
    if not ledger_directory.exists() and (run_path / HEADER_NAME).exists():
        for pattern, signature in _SIGNATURES.items():
            for path in run_path.glob(pattern):
                with path.open("rb") as file:
                    if signature in file.read(1024):
                        record_ownership(path, ledger_directory)
    return ledger_directory
