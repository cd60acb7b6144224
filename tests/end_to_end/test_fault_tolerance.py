"""However a run is partitioned or interrupted, it ends with the same records."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pyarrow.parquet as pq
import pytest
from end_to_end.tools import add_policy, read_records, read_summaries, wait_until

# Logs each episode that it starts. A marker file makes it hang, crash, pause or slow down.
CONTROLLED_POLICY = """
import os, signal, time
from pathlib import Path
from wandersplat.policies.baselines import RandomPolicy

class Policy(RandomPolicy):
    def __init__(self, weights=None):
        super().__init__()

    def reset(self, session_id):
        with open("starts", "a") as file:
            print(session_id, os.getpid(), file=file)
        super().reset(session_id)

    def act(self, observation):
        if observation["session_id"] == "0001_839921_3":
            if Path("hang").exists():
                time.sleep(1000)
            if Path("crash").exists() or (Path("crash once").exists() and not Path("crash once").unlink()):
                os.kill(os.getpid(), signal.SIGKILL)
        while Path("pause").exists():
            time.sleep(0.01)
        time.sleep(0.004 * Path("delay").exists())
        return super().act(observation)
"""
COMMAND = "evaluate", "--policy", "controlled", "env.max_steps=25", "runner.num_envs=2", "--result-dir"


@pytest.fixture(scope="module")
def record_cache():
    return {}


@pytest.fixture
def expected_records(wandersplat, gn_data, tmp_path, record_cache):
    add_policy(tmp_path, "controlled", CONTROLLED_POLICY, "_target_: controlled.Policy\nweights: weights.bin")
    (tmp_path / "weights.bin").write_text("1")
    if not record_cache:
        wandersplat(*COMMAND, "baseline")
        (tmp_path / "starts").unlink()
        record_cache.update(read_records(tmp_path / "baseline"))
    assert len(record_cache) == 24
    return dict(record_cache)


def read_starts(tmp_path):
    path = tmp_path / "starts"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def has_exited(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] in ("", "Z")


def test_two_workers_give_the_same_records(background, expected_records, tmp_path):
    (tmp_path / "pause").touch()
    process = background(*COMMAND, "out", "--procs-per-gpu", 2)
    wait_until(lambda: len({pid for _, pid in read_starts(tmp_path)}) == 2)
    (tmp_path / "pause").unlink()
    assert process.wait() == 0
    assert read_records(tmp_path / "out") == expected_records
    assert len(read_starts(tmp_path)) == 24 and len({pid for _, pid in read_starts(tmp_path)}) == 2


def test_three_concurrent_shards_complete_a_partial_run(wandersplat, background, expected_records, tmp_path):
    wandersplat(*COMMAND, "out", "--start-idx", 3, "--end-idx", 10)
    shards = [background(*COMMAND, "out", "--split-id", index, "--split-num", 3) for index in range(3)]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    assert read_records(tmp_path / "out") == expected_records and len(read_starts(tmp_path)) == 24


def test_sigkill_at_twenty_random_times_loses_no_record(wandersplat, background, expected_records, tmp_path):
    (tmp_path / "delay").touch()
    rng = random.Random(0)
    modification_times = {}
    for _ in range(20):
        process = background(*COMMAND, "out")
        if rng.random() < 0.5:  # while records are being written, or else at any time from start-up on
            wait_until(
                lambda: len(read_records(tmp_path / "out")) > len(modification_times) or process.poll() is not None  # noqa: B023
            )
            time.sleep(rng.uniform(0, 0.01))
        else:
            time.sleep(rng.uniform(0, 1.2))
        process.kill()
        process.communicate()  # which ends only when its worker has gone too
        for path in tmp_path.glob("out/records/*/[!.]*.jsonl"):
            assert (
                modification_times.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
            )  # never run again
    assert modification_times
    wandersplat(*COMMAND, "out")
    assert read_records(tmp_path / "out") == expected_records and len(list(tmp_path.glob("out/log/[!.]*.json"))) == 24


def test_another_worker_takes_over_the_episodes_of_a_dead_one(wandersplat, expected_records, tmp_path):
    (tmp_path / "crash once").touch()
    assert "its worker died" in wandersplat(*COMMAND, "out").stderr
    assert read_records(tmp_path / "out") == expected_records


@pytest.mark.parametrize(
    ("fault", "message"), [("hang", "its worker made no progress for 5 s"), ("crash", "its worker died")]
)
def test_an_episode_that_always_fails_its_worker_is_named_and_retried_on_resume(
    wandersplat, expected_records, tmp_path, fault, message
):
    (tmp_path / fault).touch()
    assert f"first 0001_839921_3: {message}" in wandersplat(*COMMAND, "out", "runner.timeout_s=5", code=3).stderr
    assert [name for name, summary in read_summaries(tmp_path / "out").items() if summary["status"] == "error"] == [
        "0001_839921/3"
    ]
    assert json.loads(wandersplat("results", "out", "--format", "json").stdout)["missing"] == 1
    (tmp_path / fault).unlink()
    wandersplat(*COMMAND, "out")
    assert read_records(tmp_path / "out") == expected_records


@pytest.mark.parametrize("method", ["ctrl-c", "stop"])
def test_stopping_ends_only_that_run_and_keeps_stored_episodes(
    wandersplat, background, expected_records, tmp_path, method
):
    (tmp_path / "hang").touch()
    # A worker holds at most num_envs + 16 unreported outcomes. With one env, the 19 before the hang exceed that.
    command = [argument.replace("num_envs=2", "num_envs=1") for argument in COMMAND]
    process = background(*command, "out")
    other_process = background(*command, "other")
    wait_until(lambda: [name for name, _ in read_starts(tmp_path)].count("0001_839921_3") == 2)
    wait_until(lambda: read_records(tmp_path / "out"))
    if method == "stop":
        assert "1 of 1 runs" in wandersplat("stop", "--path", "out").stdout
    else:
        process.send_signal(signal.SIGINT)
    assert "are kept in out" in process.communicate()[1] and process.returncode == 130
    assert other_process.poll() is None and 0 < len(read_records(tmp_path / "out")) < 24
    assert read_records(tmp_path / "out").items() <= expected_records.items()


def test_the_directory_of_another_run_is_rejected_and_unchanged(wandersplat, expected_records, tmp_path, gn_data):
    wandersplat(*COMMAND, "expected")
    (tmp_path / "starts").unlink()

    def get_error(*arguments):
        (line,) = wandersplat(*COMMAND, "expected", *arguments, code=2).stderr.splitlines()
        return line

    assert "rules.max_steps was 25 and is now 26" in get_error("env.max_steps=26")
    assert "policy_tag" in get_error("--policy-tag", "new")
    assert "has changed" in get_error("dataset.success_distance=2")
    assert "instruction_column" in get_error("--instruction-column", "instruction")
    (tmp_path / "weights.bin").write_text("2")
    assert "weights.bin has changed" in get_error()
    (tmp_path / "weights.bin").write_text("1")
    first, second, _ = sorted(gn_data.glob("scene_datasets/*/*/3dgs_compressed.ply"))
    os.utime(first)
    wandersplat(*COMMAND, "expected")  # A new modification time is not new data.
    shutil.copy(second, first)
    assert "3dgs_compressed.ply has changed" in get_error()
    assert read_records(tmp_path / "expected") == expected_records and not read_starts(tmp_path)


def test_a_scene_list_reports_an_unreadable_scene_and_a_loop_over_scenes_extends_the_run(
    wandersplat, data_directory, tmp_path, monkeypatch
):
    for name in ("a", "b", "corrupt"):
        shutil.copytree(data_directory / "flat_1", tmp_path / "data/wanderland" / name)
    (tmp_path / "data/wanderland/corrupt/scene.usdz").write_bytes(b"PK\3\4 and no more")
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbf# mine\r\n corrupt \r\n\r\nabsent\r\na\r\nb\r\n")
    monkeypatch.delenv("WANDERLAND_DATA")
    process = wandersplat(
        "benchmark", "policy=random", "scene_list=list.txt", "output.dir=all", "env.max_steps=9", code=3
    )
    assert "12 of 18 scored" in process.stdout and "scene absent was left out" in process.stderr
    assert list(json.loads((tmp_path / "all/summary.json").read_text())["bad_scenes"]) == ["absent"]
    for name in "ab":
        wandersplat("benchmark", "policy=random", f"scene_id={name}", "output.dir=loop", "env.max_steps=9")
        results_name = f"{name}/{name}_benchmark_results.json"
        assert (tmp_path / "loop" / results_name).read_text() == (tmp_path / "all" / results_name).read_text()
    assert json.loads((tmp_path / "loop/summary.json").read_text())["summary"]["scored"] == "12 of 12 scored"


def test_a_run_survives_the_loss_of_a_ray_node(background, expected_records, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps every address on loopback
    pytest.importorskip("ray")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Ray's dashboard process asks cloud metadata addresses who it is, even with statistics off.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    node_options = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(
        initialize_head=True, head_node_args={**node_options, "include_dashboard": False, "no_monitor": True}
    )
    try:
        second_node = cluster.add_node(**node_options)
        (tmp_path / "pause").touch()
        process = background(*COMMAND, "out", "--ray-address", cluster.address, "--num-gpus", 2)
        wait_until(lambda: len({pid for _, pid in read_starts(tmp_path)}) == 2 or process.poll() is not None)
        cluster.remove_node(second_node, allow_graceful=False)
        # A worker can outlive its node for long enough to finish.
        wait_until(lambda: any(map(has_exited, {pid for _, pid in read_starts(tmp_path)})))
        (tmp_path / "pause").unlink()
        errors = process.communicate(timeout=120)[1]
    finally:
        cluster.shutdown()
    assert process.returncode == 0 and "its worker died" in errors, errors
    assert read_records(tmp_path / "out") == expected_records


def test_a_policy_that_hangs_in_its_constructor_is_timed_out(wandersplat, tmp_path):
    add_policy(tmp_path, "hanging", "import time\n\ndef Policy():\n    time.sleep(1000)\n")
    process = wandersplat("benchmark", "policy=hanging", "scene_id=flat_1", "runner.timeout_s=3", code=2)
    assert "not ready after 3 s (runner.timeout_s)" in process.stderr
    assert not (tmp_path / "results").exists()


def test_two_splits_in_the_default_directory_are_two_runs(wandersplat, gn_data, tmp_path):
    split_path = gn_data / "datasets/GN_Matrix/InteriorGS/InteriorGS_test_seen.parquet"
    table = pq.read_table(split_path)
    pq.write_table(table.slice(0, 5), split_path)
    pq.write_table(table.slice(5, 7), split_path.with_name("InteriorGS_test_unseen.parquet"))
    command = "evaluate", "--policy", "random", "env.max_steps=3", "runner.in_process=true"
    unseen_flags = "--exp-config", "configs/gn_bench/interiorgs/test_unseen.yaml"
    assert "5 of 5 scored" in wandersplat(*command).stdout
    assert "7 of 7 scored" in wandersplat(*command, *unseen_flags).stdout
    assert "another file" in wandersplat(*command, *unseen_flags, "--result-dir", "results/random", code=2).stderr
    episode_counts = {path.name: len(read_records(path)) for path in (tmp_path / "results").iterdir()}
    assert episode_counts == {"random": 5, "random-InteriorGS_test_unseen": 7}
