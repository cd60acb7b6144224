"""The JSON that a report embeds. The scripts in `page/` read these fields by name."""

import msgspec

from wandersplat.runs.confidence_intervals import MIN_SCENE_COUNT
from wandersplat.runs.social_metrics import PEDESTRIAN_RADIUS_M


class EpisodeRow(msgspec.Struct, kw_only=True, array_like=True, gc=False):
    """One row of the episode table. It is encoded as an array, so that the field names are not repeated.

    The fields that default to None are None for an episode that has no score.

    Attributes:
        session_id: The episode's id in the run.
        scene_id: Its scene.
        termination: The termination of a scored episode, and otherwise `skipped`, `error` or `not_run`.
        success: Whether it succeeded.
        start_distance_m: Geodesic distance from the start to the goal; also None if there is no path.
        path_length_m: Length of the trajectory.
        geodesic_error_m: Geodesic distance from the final position to the goal; also None if there is no path.
        spl: Success weighted by path length.
        step_count: Number of steps.
        collision_count: Number of obstructed steps.
        instruction: The language instruction.
        error_message: The policy's error, or the reason why the episode has no score.
        video_url: URL of its video, relative to the page, or None if it has none.
        background_index: Index in `ReportData.background_maps`, or None if the scene is unavailable. In a
            comparison, only the first run has this field and the next two.
        has_goal_on_map: Whether the goal is on the floor level of that background.
        goal_image_url: The view at the goal of an image-goal episode, as a data URL, if it was rendered.
        scores: The value of each of `RunData.metrics`. A value that the mean leaves out is None.
    """

    session_id: str
    scene_id: str
    termination: str
    success: bool | None = None
    start_distance_m: float | None = None
    path_length_m: float | None = None
    geodesic_error_m: float | None = None
    spl: float | None = None
    step_count: int | None = None
    collision_count: int | None = None
    instruction: str = ""
    error_message: str = ""
    video_url: str | None = None
    background_index: int | None = None
    has_goal_on_map: bool = False
    goal_image_url: str | None = None
    scores: list[float | None] | None = None


class EpisodeDetails(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What the page shows for a selected episode of N steps.

    Small integers compress best, so each axis of length N + 1 holds its first value and then the change at each step.

    Attributes:
        trajectory_cm: (2, N + 1) world x and y.
        headings_deg: (N + 1,) headings, counter-clockwise from +X.
        goal_distances_cm: (N + 1,) geodesic distances to the goal, negative where there is no path.
        collision_steps: The steps that were obstructed.
        reference_path_cm: (2, P) world x and y.
        goal_cm: (2,) world x and y.
        goal_points_cm: (2, G) world x and y of every point that counts as the goal.
        object_category: The category to find, or an empty string.
        object_positions_cm: (2, O) world x and y of its instances.
        pedestrians_cm: (K, 2, N + 1) world x and y.
        pedestrian_hidden_steps: For each pedestrian, the steps at which it is on another floor than the robot.
        pedestrian_contact_steps: The steps in which the robot touched a pedestrian.
        goal_radius_cm: The success distance.
        commands: Rows of a step and the command that starts there: forward m, left m, turn rad and the stop flag.
        notes: The policy's replies, and then its other notes, each with its step or else None.
    """

    trajectory_cm: list[list[int]]
    headings_deg: list[int]
    goal_distances_cm: list[int]
    collision_steps: list[int]
    reference_path_cm: list[list[int]]
    goal_cm: list[int]
    goal_points_cm: list[list[int]]
    object_category: str
    object_positions_cm: list[list[int]]
    pedestrians_cm: list[list[list[int]]]
    pedestrian_hidden_steps: list[list[int]]
    pedestrian_contact_steps: list[int]
    goal_radius_cm: int
    commands: list[tuple[int, float, float, float, float]]
    notes: list[tuple[int | None, str]]


class MetricColumn(msgspec.Struct, frozen=True, kw_only=True):
    """One value of `EpisodeRow.scores`.

    Attributes:
        label: The metric's name and unit.
        description: Its definition in one sentence.
        scoring: `wandersplat` or `gn0`.
        is_length: Whether it is in metres. Otherwise it is a fraction.
    """

    label: str
    description: str
    scoring: str
    is_length: bool


class BackgroundMap(msgspec.Struct, frozen=True, kw_only=True):
    """Top-down images of one floor level, as data URLs.

    Attributes:
        min_corner_m: (2,) world position of the bottom left corner of both images.
        size_m: (2,) their extent.
        floor_z_m: Height of the level.
        walkable_map_url: The walkable map. It is translucent if there is a render.
        render_url: The render of the scene, if any.
    """

    min_corner_m: list[float]
    size_m: list[float]
    floor_z_m: float
    walkable_map_url: str
    render_url: str | None


class RunData(msgspec.Struct, frozen=True, kw_only=True):
    """One run of a report.

    Attributes:
        name: Its letter in a comparison.
        label: The policy's name, with its qualifiers.
        directory_name: Name of the run directory.
        origin: Text that states the source and the overrides of a rerun, or an empty string.
        episode_counts: Text that states how many episodes were scored, and why the others were not.
        task: The task's name.
        dt_s: Duration of a step.
        policy_inputs: Text that lists what the policy received.
        rule_fields: KEY=VALUE for each field of the flat simulation config, and for `query_every_n`.
        simulation_fields: The same for the other simulation fields.
        metrics: The columns of `EpisodeRow.scores`.
        episodes: Every episode, including those that have not been run. In a comparison, only the shared ones, in
            the same order for each run.
        details_chunks: Base64 of gzipped JSON lists, with an `EpisodeDetails` or null for each of `episodes`.
    """

    name: str
    label: str
    directory_name: str
    origin: str
    episode_counts: str
    task: str
    dt_s: float
    policy_inputs: str
    rule_fields: list[str]
    simulation_fields: list[str]
    metrics: list[MetricColumn]
    episodes: list[EpisodeRow]
    details_chunks: list[str]


class ReportData(msgspec.Struct, frozen=True, kw_only=True):
    """The whole content of a report.

    Attributes:
        title: The labels of the runs.
        runs: One run or, in a comparison, the baseline and the others.
        remarks: Facts that qualify the scores.
        comparison_tables: For each run after the first, a header row and its paired differences from the first.
        setting_differences: In a comparison, a header row and one row for each setting that differs.
        background_maps: The floor levels on which episodes start.
        background_brightness: The grey level, from 0 to 1, of a render's empty pixels.
        details_chunk_size: Number of episodes in a chunk.
        episode_fields: The field names of `EpisodeRow`, in order.
        min_cluster_scene_count: The number of scenes from which intervals treat scenes as clusters.
        pedestrian_radius_m: Radius of a pedestrian's body.
    """

    title: str
    runs: list[RunData]
    remarks: list[str]
    comparison_tables: list[list[list[str]]]
    setting_differences: list[list[str]]
    background_maps: list[BackgroundMap]
    background_brightness: float
    details_chunk_size: int
    episode_fields: tuple[str, ...] = EpisodeRow.__struct_fields__
    min_cluster_scene_count: int = MIN_SCENE_COUNT
    pedestrian_radius_m: float = PEDESTRIAN_RADIUS_M
