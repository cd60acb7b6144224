"""`image_goal` and `object_goal`: their samplers, their success rules, and what they reveal."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from policies.remote.mock_servers import create_client, run_mock_server, serve_policy
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, run_policy
from sim.tasks.task_fixtures import (
    BOXES_M,
    LENGTH_M,
    POSTER_X_M,
    create_furnished_scene,
    read_start_observations,
    sample_task_episodes,
)

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.datasets.scene import SceneSource
from wandersplat.evaluation.manifest import create_manifest
from wandersplat.learn.episode_sampler import EpisodeSampler, EpisodeStream
from wandersplat.policies.baselines import OraclePolicy
from wandersplat.policies.search_baselines import ImageSearchPolicy, ObjectSearchPolicy
from wandersplat.runs.metrics import compute_metrics
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.viewer.episode_draft import EpisodeDraft

TASKS = ("image_goal", "object_goal")


def run_task(policy, episodes, task, **env_values):
    simulation = SIMULATION.apply_overrides({"task": task})
    return run_policy(policy, episodes, scene=create_furnished_scene(), simulation=simulation, **env_values)


def find_episode(category):
    return next(episode for episode in sample_task_episodes("object_goal") if episode.object_category == category)


def compute_box_distances_m(points_m, label):
    return np.hypot(*(points_m - points_m.clip(*BOXES_M[label]))[:, :2].T)


@pytest.mark.parametrize("task", TASKS)
def test_oracle_solves_every_sampled_episode_on_a_shortest_path(task):
    episodes = sample_task_episodes(task)
    for episode, record in zip(episodes, run_task(OraclePolicy(), episodes, task), strict=True):
        metrics = compute_metrics(record)
        assert (metrics.success, metrics.spl, record.termination) == (True, 1, "stopped")
        assert metrics.shortest_path_length == pytest.approx(episode.geodesic_distance_m)


def test_object_goal_succeeds_within_one_metre_of_any_instance_and_not_through_a_wall():
    scene = create_furnished_scene()
    points_m, _ = scene.ground.sample_points(np.random.default_rng(0), 400)
    crate_distances_m = np.minimum(*(compute_box_distances_m(points_m, label) for label in ("crate", "Crate")))
    cabinet_distances_m = compute_box_distances_m(points_m, "Tall_Cabinet")
    is_behind_wall = (points_m[:, 0] > 3) & (points_m[:, 1] > 1.7)
    assert (is_behind_wall & (cabinet_distances_m < 0.9)).sum() > 5
    for category, is_inside, is_outside in [
        ("crate", crate_distances_m < 0.95, crate_distances_m > 1.0),
        (
            "tall cabinet",
            (cabinet_distances_m < 0.95) & (points_m[:, 0] < 3),
            is_behind_wall | (cabinet_distances_m > 1),
        ),
    ]:
        episodes = [
            replace(find_episode(category), id=index, start_m=point_m) for index, point_m in enumerate(points_m)
        ]
        records = run_task(ScriptedPolicy(ws.Step.STOP), episodes, "object_goal", num_envs=100)
        successes = np.array([compute_metrics(record).success for record in records])
        assert is_inside.sum() > 20
        assert successes[is_inside].all()
        assert not successes[is_outside].any()


def test_object_goal_is_scored_against_the_instance_that_is_reached():
    episode = replace(find_episode("crate"), start_m=np.array([2.0, 1.0, 0]), start_heading_rad=0.0)
    steps = [ws.Step.FORWARD] * 11  # Away from the nearer crate, to (4.75, 1).
    (record,) = run_task(ScriptedPolicy(*steps, ws.Step.STOP), [episode], "object_goal")
    metrics = compute_metrics(record)
    assert metrics.success
    assert metrics.navigation_error < 0.1
    assert metrics.shortest_path_length == pytest.approx(math.hypot(1.4, 0.4) - 0.9, abs=0.02)
    assert metrics.spl == pytest.approx(metrics.shortest_path_length / 2.75)
    replay = EpisodeReplay(record, create_furnished_scene(), SIMULATION.apply_overrides({"task": "object_goal"}))
    observations = replay.read_observations(["shortest_route", "object_category"], [11])
    assert np.hypot(*observations["shortest_route"][0][-1]) < 0.1
    assert observations["object_category"] == ["crate"]


def test_categories_are_normalised_and_an_empty_box_is_no_goal():
    assert {episode.object_category for episode in sample_task_episodes("object_goal")} == {"crate", "tall cabinet"}
    assert len(find_episode("crate").object_positions_m) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "object_goal", "categories": ["crat"]}, "no object of the category 'crat'.*crate"),
        ({"task": "object_goal", "categories": ["ghost"]}, r"\(ghost\) is visible"),
        ({"task": "object_goal", "goal_radius_m": 0.5}, "defines its own"),
        ({"task": "image_goal", "categories": ["crate"]}, "only to task=object_goal"),
    ],
)
def test_invalid_sampling_arguments_are_rejected(arguments, message):
    with pytest.raises(ws.InputError, match=message):
        ws.sample_episodes(create_furnished_scene(), count=1, **arguments)


def test_object_goals_need_labels_and_a_category():
    with pytest.raises(ws.InputError, match="--labels"):
        ws.sample_episodes(replace(create_furnished_scene(), labels=None), task="object_goal")
    (skipped,) = run_task(OraclePolicy(), sample_task_episodes("point_goal")[:1], "object_goal")
    assert "no object category" in skipped.reason


def test_image_goals_face_the_only_wall_that_is_not_blank():
    episodes = sample_task_episodes("image_goal")
    for episode in episodes:
        assert math.cos(episode.goal_heading_rad) > 0  # The poster is then in view.
        assert POSTER_X_M - episode.goal_m[0] > 0.6
    at_goals = [replace(item, start_m=item.goal_m, start_heading_rad=item.goal_heading_rad) for item in episodes[:3]]
    observations = read_start_observations(
        create_furnished_scene(), at_goals, ["images", "goal_image"], task="image_goal"
    )
    np.testing.assert_array_equal(observations["images"][:, 0], observations["goal_image"])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("is_served", [False, True])
def test_unprivileged_observations_do_not_depend_on_the_goal_position(task, is_served):
    """Two episodes differ only in their goal, so whatever else differs between their observations reveals it."""
    rig = SensorRig(SIMULATION.apply_overrides({"task": task}))
    assert rig.withheld_keys >= {"goal", "goal_body", "ref_path", "shortest_route"}
    keys = rig.available_specs.keys() - rig.withheld_keys - {"occupancy", "top_view", "start_pixel", "map_pixel"}
    policy = ScriptedPolicy(ws.Action(vx=0.5, yaw_rate=1), context_size=1, observation_keys=tuple(keys))
    with serve_policy(lambda: policy) as port:
        for episode in create_episodes_with_different_goals(task):
            client = create_client(port) if is_served else policy
            run_task(client, [episode], task, max_steps=2)
            if is_served:
                client.close()
    assert len(policy.observations) == 4
    assert len(set(policy.reset_session_ids)) == 1
    for first, second in zip(policy.observations[:2], policy.observations[2:], strict=True):
        assert first.keys() == second.keys() == keys
        differing_keys = {key for key in keys if not np.array_equal(first[key], second[key])}
        assert differing_keys == ({"goal_image"} if task == "image_goal" else set())


@pytest.mark.parametrize("task", TASKS)
def test_gn0_messages_do_not_depend_on_the_goal_position(task):
    messages = []
    for episode in create_episodes_with_different_goals(task):
        requests = []
        with run_mock_server(lambda request, websocket: {"actions": [0]}, requests=requests) as port:
            client = create_client(port)
            run_task(client, [episode], task, max_steps=2)
            client.close()
        messages.append(requests)
    assert len(messages[0]) >= 2
    np.testing.assert_equal(*messages)


def create_episodes_with_different_goals(task):
    episodes = []
    for goal in [(2, 1), (5, 2)]:
        episode = create_episode((1, 1.5), goal, path=[(1, 1.5), goal], instruction=f"Walk to {goal}.")
        if task == "object_goal":
            episode = replace(episode, object_category="crate", goal_points_m=episode.goal_m[None])
        episodes.append(replace(episode, goal_radius_m=0.1))
    return episodes


@pytest.mark.parametrize("task", TASKS)
def test_episodes_file_and_run_keep_the_goals(task, tmp_path):
    scene = create_furnished_scene()
    episodes = sample_task_episodes(task)
    ws.save_episodes(tmp_path / "episodes.json", episodes, scene)
    loaded = ws.load_episodes(tmp_path / "episodes.json", scene)
    assert len(json.loads((tmp_path / "episodes.json").read_text()).get("goal_sets", [])) == 2 * (task == "object_goal")
    simulation = {"task": task}
    run = ws.evaluate(
        OraclePolicy(), scenes=[scene], episodes=loaded, simulation=simulation, output_directory=tmp_path / "run"
    )
    assert run.summary.success_rate == 1
    for episode in episodes:
        record = run.read_record(scene.id, episode.id)
        assert record.object_category == episode.object_category
        assert record.goal_heading_rad == pytest.approx(episode.goal_heading_rad)
        np.testing.assert_equal(record.goal_points_m, episode.goal_points_m)
        np.testing.assert_equal(record.object_positions_m, episode.object_positions_m)


def test_each_goal_field_changes_the_digest():
    episode = sample_task_episodes("point_goal")[0]
    changes = [{}, {"goal_heading_rad": 0.0}, {"object_category": "crate"}, {"goal_points_m": np.zeros((1, 3))}]
    sources = [SceneSource("rooms", [replace(episode, **change)], None) for change in changes]
    assert len({create_manifest([source])["rooms"][0] for source in sources}) == len(changes)


@pytest.mark.parametrize("task", TASKS)
def test_fresh_training_episodes_have_the_goals_of_the_task(task):
    sampler = EpisodeSampler([create_furnished_scene()], SIMULATION.apply_overrides({"task": task}), length_m=LENGTH_M)
    sampler.set_observation_keys(frozenset({"images"}))
    stream = EpisodeStream(sampler, np.random.default_rng(0))
    for _ in range(4):
        resolved = stream.take_episode()
        if task == "image_goal":
            assert math.cos(resolved.goal_heading_rad) > 0  # The poster is then in view.
        else:
            np.testing.assert_equal(
                resolved.goal_points_m, find_episode(resolved.episode.object_category).goal_points_m
            )


def test_viewer_selects_the_category_nearest_to_the_clicked_goal():
    draft = EpisodeDraft()
    draft.start_m = np.array([4.0, 2.5, 0])
    draft.goal_m = np.array([2.0, 2.4, 0])
    episode = draft.create_episode(create_furnished_scene(), SIMULATION.apply_overrides({"task": "object_goal"}))
    assert episode.object_category == "tall cabinet"
    np.testing.assert_equal(episode.goal_points_m, find_episode("tall cabinet").goal_points_m)


def test_search_baselines_reach_a_goal_in_view():
    start = {"start_m": np.array([3.3, 1.2, 0]), "start_heading_rad": 0.0}
    image_episode = replace(create_episode(goal=(4.3, 1.2), radius_m=0.5, goal_heading_rad=0.0), **start)
    for policy, episode, task in [
        (ObjectSearchPolicy(), replace(find_episode("crate"), **start), "object_goal"),
        (ImageSearchPolicy(), image_episode, "image_goal"),
    ]:
        (record,) = run_task(policy, [episode], task, width=96, height=54, max_steps=40)
        assert not policy.capabilities.privileged
        assert compute_metrics(record).success
        assert not compute_metrics(record).started_in_goal


@pytest.mark.parametrize("task", TASKS)
def test_collected_samples_hold_the_goal_input_and_the_expert_succeeds(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = "dataset.type=generated dataset.num_gaussians=40000 dataset.size_m=[6,5] dataset.episode_count=1"
    execution = "runner.in_process=true env.device=cpu env.width=32 env.height=18 output.dir=run"
    dagger = "dagger.enabled=true dagger.teacher_share=1 dagger.stop_override=true dagger.output_root=samples"
    app(f"benchmark task={task} policy=random {data} {execution} {dagger}".split(), standalone_mode=False)
    record = ws.load_run("run").read_record("flat_0", 0)
    assert compute_metrics(record).success
    (path,) = tmp_path.glob("samples/*/sample.json")
    samples = [json.loads(line) for line in path.read_text().splitlines()]
    assert samples[-1]["gt_true_pair"]["output"]["vlnce"].startswith("<action><STOP>")
    if task == "image_goal":
        assert np.asarray(Image.open(samples[0]["input"]["goal_image_path"])).std() > 10
    else:
        assert samples[0]["input"]["object_category"] == record.object_category != ""
