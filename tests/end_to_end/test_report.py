"""The report and the viewer, in a real browser."""

import io
import json
import re
import shutil

import av
import numpy as np
import pytest
from end_to_end.tools import SMALL_IMAGES, add_policy, read_records, read_summaries, wait_until
from PIL import Image
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

MARKUP_TEXT = "</script><img src=x onerror=\"document.title='broken'\"> <b>é</b> {1+1} $data"
POLICY_SOURCE = f"""
from wandersplat.policies.baselines import StraightPolicy

class Policy(StraightPolicy):
    def finish(self, session_id):
        return {{"replies": ["first", {MARKUP_TEXT!r}]}}
"""
BENCHMARK_ARGUMENTS = (
    *("benchmark", "policy=annotated", "policy.vx_max=0.8", "output.dir=D"),
    *("env.scene=my data/scene.usdz", "env.episodes_json=my data/episodes.json", "env.stuck_steps=10", *SMALL_IMAGES),
)
TRAJECTORY_RGB = (47, 123, 245)
REFERENCE_PATH_RGB = (180, 92, 240)
COLLISION_RGB = (240, 58, 46)
WALKABLE_RGB = (232, 234, 228)
ID_COLUMN = 1
STEP_COUNT_COLUMN = 8


@pytest.fixture
def summaries(wandersplat, data_directory, tmp_path):
    """The episode summaries, by session id, of a run in `D`.

    It has successes, failures and a skipped episode, and markup in one id and in every instruction.
    """
    shutil.copytree(data_directory / "flat_1", tmp_path / "my data")
    episodes_path = tmp_path / "my data/episodes.json"
    solvable_episodes = json.loads(episodes_path.read_text())["episodes"]
    relocated_episodes = [
        episode | {"episode_id": 6 + index, "start_position": solvable_episodes[index - 2]["start_position"]}
        for index, episode in enumerate(solvable_episodes)
    ]
    episodes = [episode | {"instruction": MARKUP_TEXT} for episode in solvable_episodes + relocated_episodes]
    episodes[0]["episode_id"] = "<i>#?/x"
    episodes[1]["start_position"] = [500, 0, 0]
    episodes_path.write_text(json.dumps(episodes))
    add_policy(tmp_path, "annotated", POLICY_SOURCE, "_target_: annotated.Policy\nvx_max: 1.0")
    wandersplat(*BENCHMARK_ARGUMENTS)
    stored_summaries = read_summaries(tmp_path / "D").values()
    assert {summary.get("success") for summary in stored_summaries} == {True, False, None}
    return {f"flat_1_{summary['episode_id']}": summary for summary in stored_summaries}


@pytest.fixture
def failed_summaries(summaries):
    return {session_id: summary for session_id, summary in summaries.items() if summary.get("success") is False}


@pytest.fixture
def page(browser):
    """A browser page. A script error, or a request to another machine, fails the test."""
    errors = []

    def block_request(route):
        errors.append(route.request.url)
        route.abort()

    page = browser.new_page(viewport={"width": 1200, "height": 900})
    page.on("pageerror", lambda error: errors.append(error))
    page.route(re.compile(r"^(?!file:|data:|blob:|http://127\.0\.0\.1[:/])"), block_request)
    yield page
    page.close()
    assert errors == []


def capture_rgb(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"), int)


def count_matching_pixels(image, rgb):
    return (np.abs(image - rgb).max(axis=2) < 25).sum()


def read_column(page, column_number):
    return page.locator(f"#episode-table td:nth-child({column_number})").all_inner_texts()


def test_page_shows_sorts_and_filters_episodes_without_parsing_their_text(
    wandersplat, summaries, failed_summaries, page, tmp_path
):
    wandersplat("report", "--path", "D", "--videos", "<i>#?/x")
    page_path = tmp_path / "D/report.html"
    page.goto(page_path.as_uri())
    success_rate = json.loads(wandersplat("results", "D", "--format", "json").stdout)["success_rate"]
    expect(page.locator("#score-table tr", has_text="SR")).to_contain_text(f"{100 * success_rate:.1f} [")
    assert sorted(read_column(page, ID_COLUMN)) == sorted(summaries)
    assert "11 of 12 episodes scored (1 skipped)" in page.inner_text("#run-description")
    assert re.search("Policy inputs: .*goal", page.inner_text("#run-description"))
    assert "route from the final position" in page.inner_text("#glossary")
    assert "stuck_steps=10" in page.text_content("#rule-fields")
    assert "robot.dynamics.max_speed_mps=5" in page.text_content("#simulation-fields")
    assert sum(map(int, re.findall(r"% of (\d+)", page.inner_text("#distance-chart")))) == len(summaries) - 1

    for is_descending in (False, True):
        page.get_by_role("button", name="Steps").click()
        *scored_cells, unscored_cell = read_column(page, STEP_COUNT_COLUMN)
        assert scored_cells == sorted(scored_cells, key=int, reverse=is_descending)
        assert unscored_cell == "-"
    page.select_option("#outcome-filter", "failure")
    assert sorted(read_column(page, ID_COLUMN)) == sorted(failed_summaries)
    page.locator("#episode-table tbody tr").first.click()
    expect(page.locator("#episode-title")).to_contain_text(f"{read_column(page, ID_COLUMN)[0]}: stuck")
    page.locator("#step-slider").fill(page.get_attribute("#step-slider", "max"))
    map_image = capture_rgb(page.locator("#map-canvas"))
    for rgb in (TRAJECTORY_RGB, REFERENCE_PATH_RGB, COLLISION_RGB):
        assert count_matching_pixels(map_image, rgb) > 5
    quantized_colours = np.unique(map_image // 8 @ (1, 32, 1024))
    assert len(quantized_colours) > 300  # The background is a render of the scene.
    assert page.text_content("#episode-instruction") == MARKUP_TEXT
    assert page.locator("#reply-log div").all_text_contents() == ["1: first", f"2: {MARKUP_TEXT}"]
    assert "forward 0.080 m" in page.inner_text("#command-log")
    page.locator("#episode-table tbody tr").first.press("ArrowDown")
    expect(page.locator("#episode-title")).to_contain_text(f"{read_column(page, ID_COLUMN)[1]}: ")

    page.select_option("#outcome-filter", "")
    page.fill("#search-input", "<I>#")
    page.locator("#episode-table tbody tr").click()
    page.wait_for_function("() => document.querySelector('video').videoWidth === 64")
    assert page.locator("img:not(#goal-image), b, i").count() == 0
    assert page.title() == "annotated: Wandersplat report"
    for path in (page_path, tmp_path / "D/records/flat_1/source.json"):
        assert str(tmp_path) not in path.read_text()


def test_failed_episodes_get_videos_and_rerun_to_identical_records(wandersplat, failed_summaries, tmp_path):
    original_records = read_records(tmp_path / "D")
    wandersplat("report", "--path", "D", "--videos", "failed")
    frame_counts = [sum(1 for _ in av.open(path).decode()) for path in (tmp_path / "D/videos").iterdir()]
    assert sorted(frame_counts) == sorted(summary["num_steps"] + 1 for summary in failed_summaries.values())

    assert "chosen episodes" in wandersplat("report", "--path", "D", "--episodes", "failed").stdout
    wandersplat(*BENCHMARK_ARGUMENTS, "--episodes", "failed")
    rerun_records = read_records(tmp_path / "D-again")
    assert len(rerun_records) == len(failed_summaries)
    assert rerun_records.items() <= original_records.items()
    assert read_records(tmp_path / "D-again-2") == rerun_records
    assert read_records(tmp_path / "D") == original_records

    overrides = ("policy.vx_max=0.1", "env.max_steps=2")
    wandersplat("report", "--path", "D", "--episodes", "flat_1_2, 3", "--out", "E", *overrides)
    overridden_summaries = read_summaries(tmp_path / "E")
    assert sorted(overridden_summaries) == ["flat_1/2", "flat_1/3"]
    assert all(summary["metrics"]["path_length"] < 0.021 for summary in overridden_summaries.values())
    rerun_page = (tmp_path / "E/report.html").read_text()
    assert "of D, with policy.vx_max=0.1 env.max_steps=2." in rerun_page
    assert "mean flat_1_2" in wandersplat("report", "--path", "D", "--episodes", "flat1_2", code=2).stderr


@pytest.mark.usefixtures("summaries")
def test_report_omits_the_map_of_a_missing_or_modified_scene(wandersplat, tmp_path):
    shutil.move(tmp_path / "my data", tmp_path / "moved")
    assert "no top-down view" in wandersplat("report", "--path", "D").stderr
    location_keys = ("env.scene=moved", "env.episodes_json=moved/episodes.json")
    assert wandersplat("report", "--path", "D", *location_keys).stderr == ""
    with (tmp_path / "moved/scene.usdz").open("ab") as file:
        file.write(b"0")
    page_with_images = (tmp_path / "D/report.html").read_bytes()
    assert "not what D was made from" in wandersplat("report", "--path", "D", *location_keys, code=2).stderr
    assert (tmp_path / "D/report.html").read_bytes() == page_with_images
    wandersplat("report", "--path", "D", "--videos", "all", *location_keys, code=2)


def test_gn_bench_report_shows_both_scorings_and_the_occupancy_map(wandersplat, gn_data, page, tmp_path):
    wandersplat("evaluate", "--policy", "random", "--result-dir", "D", "env.max_steps=20")
    assert wandersplat("report", "--path", "D", "--no-pictures").stderr == ""
    page.goto((tmp_path / "D/report.html").as_uri())
    expect(page.locator("#score-table tr").first).to_have_text(re.compile("wandersplat.*gn0"))
    expect(page.locator("#step-status")).to_contain_text("Step")
    assert count_matching_pixels(capture_rgb(page.locator("#map-canvas")), WALKABLE_RGB) > 10_000
    for width_px in (360, 960, 1010, 1060):
        page.set_viewport_size({"width": width_px, "height": 900})
        for selector in ("html", "#score-card .scroll-container"):
            assert page.locator(selector).evaluate("element => element.scrollWidth <= element.clientWidth")
    page.select_option("#scene-filter", "0001_839921")
    session_ids = read_column(page, ID_COLUMN)
    assert len(session_ids) == 8
    wandersplat("report", "--path", "D", "--episodes", session_ids[0])
    assert read_records(tmp_path / "D-again").items() < read_records(tmp_path / "D").items()


def test_viewer_reports_collisions_replays_episodes_and_teleports(background, failed_summaries, page):
    viewer_process = background("view", "D", "--no-browser", "--port", 0)
    url = next(line.split()[0] for line in viewer_process.stdout if line.startswith("http://127.0.0.1:"))
    with pytest.raises(InvalidStatus, match="403"):
        connect(url.replace("http", "ws"), origin="https://other.example", proxy=None)
    page.goto(url)
    status = page.locator("#agent-status")
    expect(status).to_contain_text("heading")
    assert "Collided" not in status.inner_text()
    expect(page.get_by_label("Mark blocked")).to_be_hidden()
    for _ in range(60):
        page.keyboard.press("w")
    expect(status).to_contain_text("Collided")

    session_id, summary = next(iter(failed_summaries.items()))
    page.locator("#replay").select_option(f"{session_id}: stuck")
    expect(page.locator("#instruction-text")).to_have_text(MARKUP_TEXT)
    expect(page.get_by_role("slider")).to_have_value(str(summary["num_steps"]))
    assert capture_rgb(page.locator("#camera")).mean() > 20

    stored_outcome = page.inner_text("#episode-status")
    expect(page.locator("#policy")).to_have_value("annotated (as in the run)")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#replay")).to_have_value("")
    expect(page.locator("#episode-status")).to_have_text(stored_outcome)

    page.get_by_label("Walkable map").click()

    def compute_green_fraction():
        red, green, blue = capture_rgb(page.locator("#map")).transpose(2, 0, 1)
        return (green > np.maximum(red, blue) + 15).mean()

    wait_until(lambda: compute_green_fraction() > 0.1)
    previous_status = status.inner_text()
    page.locator("#map").click()
    expect(status).not_to_have_text(previous_status, use_inner_text=True)
    viewer_process.terminate()
    assert viewer_process.wait(30) == 0
    assert "Traceback" not in viewer_process.stderr.read()
