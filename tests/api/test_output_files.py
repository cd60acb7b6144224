"""A run never replaces a file that it did not write, or that the user has changed."""

import shutil
from pathlib import Path

import pytest

import wandersplat as ws
from wandersplat.api.reports import write_report
from wandersplat.cli import main
from wandersplat.policies.baselines import StraightPolicy

RESULTS_NAME = "rooms/rooms_benchmark_results.json"


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def evaluate_straight(data, **arguments):
    return ws.evaluate(StraightPolicy(), **data | arguments, policy_tag="test")


@pytest.mark.parametrize(
    "name",
    [
        "summary.json",
        "run.json",
        "policy.json",
        RESULTS_NAME,
        "log/a.json",
        "rooms_0/image/rgb/0.png",
        "rooms_0/image/bev_traj/0.png",
        "records/rooms/source.json",
    ],
)
def test_a_file_of_the_user_in_a_new_output_directory_is_kept_and_nothing_is_written(data, name):
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text('{"mine": 1}')
    with pytest.raises(ws.InputError, match=path.name):
        evaluate_straight(data, exporters=["images"])
    assert read_files("out") == {path: b'{"mine": 1}'}


@pytest.mark.parametrize("name", ["summary.json", RESULTS_NAME])
def test_an_edited_results_file_blocks_a_resume_until_it_is_moved(data, name):
    evaluate_straight(data, episodes=data["episodes"][:1])
    path = Path("out", name)
    path.write_text(path.read_text().replace('"complete"', '"my note": 1, "complete"'))
    files = read_files("out")
    with pytest.raises(ws.InputError, match="did not write its current content"):
        evaluate_straight(data)
    assert read_files("out") == files
    path.rename("mine.json")
    assert evaluate_straight(data).summary.num_episodes == 3


def test_a_moved_run_resumes_on_a_machine_with_another_cache(data, monkeypatch, tmp_path):
    evaluate_straight(data, episodes=data["episodes"][:1])
    shutil.move("out", "moved")
    monkeypatch.setenv("WANDERSPLAT_CACHE", str(tmp_path / "other_cache"))
    assert evaluate_straight(data, output_directory="moved").summary.num_episodes == 3


def test_a_report_replaces_only_an_unchanged_report(data):
    run = evaluate_straight(data)
    for _ in range(2):
        write_report(run, Path("page.html"), {}, device="cpu")
    Path("page.html").write_text("<p>mine</p>")
    with pytest.raises(ws.InputError, match=r"page\.html exists"):
        write_report(run, Path("page.html"), {}, device="cpu")
    assert Path("page.html").read_text() == "<p>mine</p>"


def test_an_unusable_path_gives_one_error_line(data, monkeypatch, capsys):
    def open_overlong_path(**options):
        Path("x" * 300).read_text()

    monkeypatch.setattr(main, "app", open_overlong_path)
    monkeypatch.setattr(main, "configure_logging", lambda: None)
    monkeypatch.setattr(main.signal, "signal", lambda *arguments: None)
    with pytest.raises(SystemExit, match="2"):
        main.main()
    assert capsys.readouterr().err == f"error: {'x' * 300}: File name too long. Check the path and its permissions.\n"
