"""A run directory never pools two episode sets, and never mixes two versions of an episode."""

from dataclasses import replace

import pytest
from sim.scene_fixtures import create_episode

from wandersplat.api.jobs import select_run_directory
from wandersplat.datasets.scene import SceneSource
from wandersplat.evaluation.episode_sets import EpisodeSet
from wandersplat.runs.heartbeat import Heartbeat
from wandersplat.runs.run_directory import RunDirectory, index_manifest
from wandersplat.utils.errors import InputError


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return RunDirectory("results/policy")


@pytest.fixture
def create_source(tmp_path):
    def create(file_name, episode_ids, *, scene_id="a", goal_x_m=5):
        path = tmp_path / file_name
        path.write_text(file_name)
        episodes = [replace(create_episode(goal=(goal_x_m, 5), id=index), scene_id=scene_id) for index in episode_ids]
        split_name = path.stem if path.suffix == ".parquet" else None
        return SceneSource(
            scene_id, episodes, None, locations={"file": path}, episodes_path=path, split_name=split_name
        )

    return create


def start_heartbeat(directory):
    heartbeat = Heartbeat(directory.path)
    heartbeat.poll_stop_request()
    return heartbeat


def register_source(directory, source):
    heartbeat = start_heartbeat(directory)
    try:
        EpisodeSet(directory, [source]).register_episodes(heartbeat)
    finally:
        heartbeat.close()
    directory.create_fingerprints(source.scene_id, {}, {"content": "0"})
    directory.write_locations(source.scene_id, source.locations)


@pytest.mark.parametrize("has_file_digests", [True, False], ids=["current", "0.2.0"])
@pytest.mark.parametrize(("suffix", "other_scene_id"), [(".parquet", "a"), (".parquet", "b"), (".json", "a")])
def test_another_split_or_episodes_file_is_rejected(directory, create_source, suffix, other_scene_id, has_file_digests):
    register_source(directory, create_source(f"seen{suffix}", [0, 1]))
    if not has_file_digests:
        next(directory.path.glob("plans/*.files.json")).unlink()
    with pytest.raises(InputError, match="another file than"):
        register_source(directory, create_source(f"unseen{suffix}", [2, 3], scene_id=other_scene_id))
    register_source(directory, create_source(f"seen{suffix}", [4], scene_id=other_scene_id))
    assert len(index_manifest(directory.read_manifest())) == 3


def test_another_scene_and_a_longer_episodes_file_extend_the_run(directory, create_source):
    register_source(directory, create_source("a.json", [0, 1]))
    register_source(directory, create_source("b.json", [0], scene_id="b"))
    register_source(directory, create_source("a_longer.json", [0, 1, 2]))
    register_source(directory, create_source("a_longer.json", [3]))
    assert len(index_manifest(directory.read_manifest())) == 5


def test_episodes_without_records_can_be_corrected_unless_another_command_is_running_them(directory, create_source):
    heartbeat = start_heartbeat(directory)
    EpisodeSet(directory, [create_source("first.json", [0])]).register_episodes(heartbeat)
    corrected = create_source("second.json", [0], goal_x_m=6)
    with pytest.raises(InputError, match="episode 0 of a has changed"):
        register_source(directory, corrected)
    heartbeat.close()
    register_source(directory, corrected)
    assert directory.read_manifest() == EpisodeSet(directory, [corrected]).manifest


@pytest.mark.parametrize("other_episode_id", [0, 1])
def test_of_two_commands_that_register_at_once_only_one_continues(
    directory, create_source, monkeypatch, other_episode_id
):
    winner = EpisodeSet(directory, [create_source("first.json", [0])])
    loser = EpisodeSet(directory, [create_source("second.json", [other_episode_id], goal_x_m=6)])
    write_manifest = RunDirectory.write_manifest

    def write_after_winner(self, manifest):
        monkeypatch.setattr(RunDirectory, "write_manifest", write_manifest)
        winner.register_episodes(start_heartbeat(directory))
        write_manifest(self, manifest)

    monkeypatch.setattr(RunDirectory, "write_manifest", write_after_winner)
    with pytest.raises(InputError, match="Config mismatch"):
        loser.register_episodes(start_heartbeat(directory))
    assert directory.read_manifest() == winner.manifest


def test_a_second_split_gets_its_own_default_directory(directory, create_source):
    seen = create_source("seen.parquet", [0])
    assert select_run_directory(None, "policy", [seen]).path == directory.path
    register_source(directory, seen)
    assert select_run_directory(None, "policy", [seen]).path == directory.path
    assert select_run_directory(None, "policy", [create_source("unseen.parquet", [0])]).path.name == "policy-unseen"
