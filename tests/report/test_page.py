"""The report's page in Chromium. The runs are made in this process, and nothing is rendered."""

import json
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from runs.trajectory_fixtures import create_record, write_run
from sim.scene_fixtures import create_episode, create_two_room_scene

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.datasets.scene import SceneSource
from wandersplat.exporters.video import VideoFormat
from wandersplat.report.html_report import write_html_report
from wandersplat.report.score_columns import METRIC_TEXTS
from wandersplat.runs import tables
from wandersplat.runs.records import SkippedEpisode
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.score_arrays import compute_run_scores
from wandersplat.runs.serialization import serialize_episode

SCENE_IDS = [f"2026-11-03_office_second_floor_scan_{index}" for index in range(6)]
SCENE_EPISODE_COUNT = 32
LONG_INSTRUCTION = "Walk past the <b>sofa</b>, and turn left.\n" * 190
VIDEO_STEP_COUNT = 9
PEDESTRIAN_RGB = [255, 95, 168]
BASELINE_RGB = [240, 115, 20]
TRAJECTORY_RGB = [47, 123, 245]
READ_MAP_PIXEL = """([xCm, yCm]) => {
    const canvas = document.getElementById("map-canvas");
    const pointPx = createViewport(canvas.clientWidth, canvas.clientHeight).convertToPixels(xCm, yCm);
    return [...canvas.getContext("2d").getImageData(...pointPx, 1, 1).data.slice(0, 3)];
}"""
IS_IN_SUCCESS_REGION = """(pointsCm) => {
    const { image, leftCm, topCm, cellCm } = state.content.successRegion;
    const rgba = image.getContext("2d").getImageData(0, 0, image.width, image.height).data;
    return pointsCm.map(([xCm, yCm]) => {
        const column = Math.floor((xCm - leftCm) / cellCm);
        const row = Math.floor((topCm - yCm) / cellCm);
        return column >= 0 && column < image.width && rgba[4 * (row * image.width + column) + 3] > 0;
    });
}"""


def write_report_page(run_path, sources=None):
    run = ws.load_run(run_path)
    page_path = run.path / "report.html"
    write_html_report(run, sources or dict.fromkeys(run.manifest, "absent"), page_path, device=None)
    return page_path.as_uri()


@pytest.fixture(scope="module")
def large_run(tmp_path_factory):
    """Six scenes. In each, the last episode is skipped, and the one before it is stuck. The first has no success."""
    directory = RunDirectory(write_run(tmp_path_factory.mktemp("large"), []))
    directory.write_manifest(
        {scene_id: [(index, "") for index in range(SCENE_EPISODE_COUNT)] for scene_id in SCENE_IDS}
    )
    rng = np.random.default_rng(0)
    for scene_index, scene_id in enumerate(SCENE_IDS):
        last_index = SCENE_EPISODE_COUNT - 1
        directory.write_episode(serialize_episode(SkippedEpisode(scene_id=scene_id, episode_id=last_index, reason="x")))
        for index in range(last_index):
            waypoints_m = [(0, 0), (3, rng.uniform(0, 2)), (rng.uniform(0, 10 if scene_index else 6), 0)]
            termination = "stuck" if index == last_index - 1 else "stopped"
            record = create_record(
                waypoints_m,
                goal_m=(10, 0),
                radius_m=3,
                termination=termination,
                ends_on_arrival=False,
                episode_id=index,
            )
            instruction = LONG_INSTRUCTION if index == 5 else ""
            directory.write_episode(serialize_episode(replace(record, scene_id=scene_id, instruction=instruction)))
    return ws.load_run(directory.path)


@pytest.fixture(scope="module")
def large_url(large_run):
    return write_report_page(large_run.path)


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page()


@pytest.fixture
def page(shared_page):
    """A script error fails the test."""
    errors = []

    def record_error(error):
        errors.append(error)

    shared_page.goto("about:blank")
    shared_page.set_viewport_size({"width": 1280, "height": 800})
    shared_page.on("pageerror", record_error)
    yield shared_page
    shared_page.remove_listener("pageerror", record_error)
    assert errors == []


def read_scores(page):
    return dict(
        page.locator("#score-table tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")
    )


def format_expected_scores(scores):
    estimates = tables.estimate_columns(scores, "wandersplat")
    return {label: tables.format_estimate(estimates[column], column) for column, (label, _) in METRIC_TEXTS.items()}


def test_scores_equal_those_of_results_and_follow_the_filter(page, large_run, large_url):
    page.goto(large_url)
    scores = compute_run_scores(large_run)
    assert read_scores(page) == format_expected_scores(scores)
    success_text = f"{large_run.summary.num_success} ({100 * large_run.summary.success_rate:.1f}%)"
    expect(page.locator("#termination-chart .chart-row:has(.success)")).to_contain_text(success_text)
    expect(page.locator("#scene-table tr").nth(1).locator("td")).to_have_text([SCENE_IDS[0], "31", "0.0", "0.0"])
    for scene_id in SCENE_IDS[:2]:
        page.get_by_role("button", name=scene_id).click()
        session_ids = {session_id for session_id in scores.session_ids if session_id.startswith(scene_id)}
        assert read_scores(page) == format_expected_scores(scores.select_episodes(session_ids))
    assert page.evaluate("[6.25, 18.75, 0.15].map(value => formatScore(value / 100, false))") == ["6.2", "18.8", "0.1"]


def test_hash_and_filters_drive_the_table_and_the_panel(page, large_url):
    page.goto(f"{large_url}#120")
    selected_row = page.locator("#episode-table tr[aria-selected=true]")
    expect(page.locator("#page-range")).to_have_text("101 to 192 of 192")
    expect(selected_row).to_be_in_viewport()
    page.evaluate("location.hash = '#3'")
    expect(page.locator("#episode-title")).to_have_text(f"{SCENE_IDS[0]}_3: stopped off goal")
    page.select_option("#outcome-filter", "success")
    expect(page.locator("#episode-title .success")).to_be_visible()
    page.select_option("#outcome-filter", "failure")
    page.fill("#search-input", "stuck")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#outcome-filter")).to_have_value("failure")
    expect(page.locator("#episode-table tbody tr")).to_have_count(len(SCENE_IDS))
    expect(page.locator("#episode-title")).to_contain_text("stuck")
    page.fill("#search-input", "no such text")
    expect(page.locator("#episode-panel")).to_be_hidden()


def test_keyboard_reaches_the_slider_of_the_chosen_episode(page, large_url):
    page.goto(f"{large_url}#101")
    page.get_by_role("button", name="Instruction", exact=True).focus()
    for key in ("Tab", "ArrowUp", "ArrowUp", "End", "Home", "ArrowDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
        row_box = page.locator("#episode-table tr:focus").bounding_box()
        header_box = page.locator("#episode-table th").first.bounding_box()
        assert row_box["y"] >= header_box["y"] + header_box["height"] - 2
    page.keyboard.press("Enter")
    expect(page.locator("#timeline")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#step-slider")).to_be_focused()
    expect(page.locator("#episode-title")).to_contain_text(f"{SCENE_IDS[0]}_1:")


@pytest.mark.parametrize("width_px", [360, 1024])
def test_tapped_episode_comes_into_view_with_its_instruction_collapsed(page, large_url, width_px):
    page.set_viewport_size({"width": width_px, "height": 700})
    page.goto(large_url)
    id_cell = page.locator("#episode-table tbody tr").nth(5).locator("td").first
    assert id_cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    id_cell.click()
    expect(page.locator("#episode-title")).to_contain_text(f"{SCENE_IDS[0]}_5:")
    expect(page.locator("#map-canvas")).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= width_px
    page.get_by_role("button", name="Show the whole instruction").click()
    assert page.inner_text("#episode-instruction") == LONG_INSTRUCTION


def test_slider_drives_the_video_the_logs_and_the_pedestrians(page, tmp_path):
    state_count = VIDEO_STEP_COUNT + 1
    poses = np.zeros((state_count, 2, 6))
    poses[..., 0] = np.arange(state_count)[:, None]
    poses[..., 1] = (2, -2)
    poses[:, 1, 2] = 3  # This pedestrian is on another floor.
    commands = np.zeros((VIDEO_STEP_COUNT, 4))
    commands[:, 0] = np.arange(1, state_count)
    record = replace(
        create_record([(x_m, 0) for x_m in range(state_count)], goal_m=(10, 0), radius_m=3),
        scene_id="s",
        commands=commands,
        notes={"replies": ["first", "second", "third"], "query_steps": [0, 4, 8]},
        channels={"pedestrians": poses, "pedestrian_contacts": np.arange(state_count) == 5},
    )
    RunDirectory(write_run(tmp_path, [1, 1])).write_episode(serialize_episode(record))
    video_path = tmp_path / "videos/s_1.mp4"
    VideoFormat(fps=20).write_video(video_path, np.zeros((state_count, 16, 16, 3), np.uint8))
    page.goto(write_report_page(tmp_path))
    expect(page.locator("#episode-title")).to_contain_text("s_1")
    page.wait_for_function("() => document.querySelector('video').readyState > 1")
    expect(page.locator("video")).to_be_in_viewport(ratio=0.99)

    page.locator("#step-slider").fill("5")
    assert int(20 * page.locator("video").evaluate("video => video.currentTime")) == 5
    expect(page.locator("#reply-log [aria-current]")).to_have_text("step 4: second")
    expect(page.locator("#command-log [aria-current]")).to_have_text("step 5: forward 6.000 m")
    expect(page.locator("#step-status")).to_contain_text("touching a person")
    assert page.evaluate(READ_MAP_PIXEL, [500, 200]) == PEDESTRIAN_RGB
    assert page.evaluate(READ_MAP_PIXEL, [500, -200]) != PEDESTRIAN_RGB
    page.get_by_text("step 0: first").click()
    expect(page.locator("#step-slider")).to_have_value("0")
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#reply-log [aria-current]")).to_have_text("step 8: third")
    page.get_by_label("With video (1)").check()
    expect(page.locator("#episode-table tbody tr")).to_have_count(1)

    video_path.unlink()
    page.reload()
    expect(page.locator("#video-error")).to_contain_text("The video videos/s_1.mp4 is missing")
    expect(page.locator("video")).to_be_hidden()


def test_success_region_matches_geodesic_distances_and_replies_carry_their_step(page, tmp_path):
    class ReplyingPolicy(ws.Policy):
        capabilities = ws.PolicyCapabilities(context_size=0)

        def act(self, observation):
            return [ws.Step.STOP] if observation["step"] else [ws.Step.LEFT] * 3

        def finish(self, session_id):
            return {"replies": ["turn", "stop"]}

    scene = create_two_room_scene()
    episodes = [create_episode(start=(1, 1), goal=(9, 7), radius_m=3.0)]
    run = ws.evaluate(ReplyingPolicy(), scenes=[scene], episodes=episodes, output_directory=tmp_path)
    page.goto(write_report_page(tmp_path, {scene.id: SceneSource.from_scene(scene, episodes)}))
    stop_step = run.scored_episodes[0].num_steps - 1
    expect(page.locator("#reply-log div")).to_have_text(["step 0: turn", f"step {stop_step}: stop"])

    points_m, nodes = scene.ground.sample_points(np.random.default_rng(0), 3000)
    (goal_m,), (goal_node,) = scene.ground.snap_points(episodes[0].goal_m[None])
    distances_m = scene.ground.get_distance_field(goal_m, goal_node).get_distances(points_m, nodes)
    is_drawn = np.array(page.evaluate(IS_IN_SUCCESS_REGION, (100 * points_m[:, :2]).tolist()))
    is_decisive = np.abs(distances_m - 3) > 3 * scene.ground.cell_m
    is_behind_wall = (np.linalg.norm(points_m - goal_m, axis=1) < 3) & (distances_m > 3) & is_decisive
    assert min(is_drawn.sum(), is_behind_wall.sum()) > 20
    np.testing.assert_array_equal(is_drawn[is_decisive], distances_m[is_decisive] <= 3)


def test_comparison_shows_differences_flips_settings_and_both_paths(page, tmp_path):
    for name, stop_positions_m, speed_mps in (("a", [9, 2, 2, 9, 9], 1.0), ("b", [9, 9, 8, 2], 1.5)):
        header_path = write_run(tmp_path / name, stop_positions_m) / "run.json"
        settings = {"vx_max": speed_mps, "shared": 1, "api_key": f"s3cret-value-{name}"}
        header_path.write_text(json.dumps(json.loads(header_path.read_text()) | {"policy_settings": settings}))
    app(["report", "--path", str(tmp_path / "a"), "--path", str(tmp_path / "b")], standalone_mode=False)
    page_path = tmp_path / "a/comparison.html"
    assert "s3cret" not in page_path.read_text()
    page.goto(page_path.as_uri())
    expect(page.locator("#remark-list")).to_contain_text("the 4 episodes")
    expect(page.locator("#comparison-tables tr").nth(1)).to_contain_text("50.075.0+25.0 [")
    expect(page.locator("#comparison-tables")).to_contain_text("2 gained, 1 lost")
    expect(page.locator("#setting-differences td")).to_have_text(["policy.vx_max", "1.0", "1.5"])
    page.select_option("#change-filter", "gained")
    expect(page.locator("#episode-table td:first-child")).to_have_text(["s_1", "s_2"])
    page.select_option("#change-filter", "lost")
    expect(page.locator("#episode-title")).to_have_text("s_3: stopped off goal")
    for point_cm, expected_rgb in (([100, 0], TRAJECTORY_RGB), ([500, 0], BASELINE_RGB)):
        assert page.evaluate(READ_MAP_PIXEL, point_cm) == pytest.approx(expected_rgb, abs=10)
    page.select_option("#change-filter", "")
    page.select_option("#run-filter", "A")
    expect(page.locator("#episode-title")).to_have_text("s_3: stopped")
