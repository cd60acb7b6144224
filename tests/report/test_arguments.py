"""`report` and `view` reject an invalid argument before they run, render or write anything."""

import shutil
import tarfile
from pathlib import Path

import pytest

from wandersplat.cli.main import app
from wandersplat.utils.errors import InputError

RUN_PATH = "finished/wanderland"


@pytest.fixture(scope="module")
def extracted_release(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).parents[1] / "stored_data/release_0_2_0.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def _working_copy(extracted_release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(extracted_release, tmp_path / "project"))
    Path("existing").mkdir()
    Path("existing/report.html").write_text("<p>The user's page</p>")


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".written" not in path.parts}


def assert_rejected_without_writes(arguments, message_pattern):
    expected_files = read_files()
    with pytest.raises(InputError, match=message_pattern):
        app(arguments, standalone_mode=False)
    assert read_files() == expected_files


@pytest.mark.parametrize(
    ("arguments", "message_pattern"),
    [
        ("--videos all --out existing/report.html", "did not write"),
        ("--episodes all --out existing", "did not write"),
        ("--videos all --out page.txt", "--out"),
        ("--episodes all --out again.html", "names the new run directory"),
        ("--path finished/oracle --videos all", "one --path"),
        ("--path missing", "missing"),
        ("--videos all policy.vx_maxx=1.5", "policy.vx_maxx"),
        ("--videos all env.max_steps=5", "env.max_steps"),
        ("--videos all dataset.success_distance=2", "dataset.success_distance"),
        ("--videos all env.scene=missing.usdz", "missing.usdz"),
        ("--videos=", "No episode was named"),
        ("--episodes=", "No episode was named"),
        ("--no-pictures env.device=tpu", "tpu"),
        ("--no-pictures env.device=cuda", "no effect"),
        ("--episodes all policy.vx_maxx=1.5", "vx_maxx"),
        ("--episodes all --videos unknown", "no episode unknown"),
        ("--episodes all env.device=tpu", "tpu"),
        ("--episodes all --out new output.dir=other", "output.dir"),
        ("--episodes all dagger.enabled=true dagger.teacher_share=0.5", "expert intervene"),
    ],
)
def test_report_rejects_an_invalid_argument_without_writing(arguments, message_pattern):
    assert_rejected_without_writes(["report", "--path", RUN_PATH, *arguments.split()], message_pattern)


def test_rerun_validates_its_keys_even_if_no_episode_failed():
    arguments = ["report", "--path", "finished/oracle", "--episodes", "failed", "env.max_stepz=1"]
    assert_rejected_without_writes(arguments, "env.max_stepz")


@pytest.mark.parametrize(
    ("arguments", "message_pattern"),
    [
        ("--up=-y", "defines its own frame"),
        ("env.width=32", "env.width"),
        ("policy=oracle", "policy"),
        ("dataset.success_distance=2", "dataset.success_distance"),
        ("env.device=tpu", "tpu"),
    ],
)
def test_view_rejects_an_argument_that_does_not_apply_to_a_run(arguments, message_pattern, monkeypatch):
    monkeypatch.setattr("wandersplat.cli.view.Viewer", lambda *_, **__: pytest.fail("The viewer was started."))
    assert_rejected_without_writes(
        ["view", RUN_PATH, "--no-browser", "--port", "0", *arguments.split()], message_pattern
    )
