"""`ViewerSession`: the state that every browser shares, and the effect of each command on it."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wandersplat.datasets.scan.editor import ScanEditor
from wandersplat.datasets.scene import Scene
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.runs.records import EpisodeRecord
from wandersplat.sim.config import SimulationConfig
from wandersplat.utils.errors import InputError
from wandersplat.viewer import commands, sensor_panel
from wandersplat.viewer.episode_draft import EpisodeDraft
from wandersplat.viewer.images import encode_image
from wandersplat.viewer.map_panel import MapPanel
from wandersplat.viewer.map_tools import MapTools, Measurement
from wandersplat.viewer.playback import LiveEpisode, Playback, PolicySetup, convert_to_map_points
from wandersplat.viewer.teleoperation import TeleoperationAgent

RUN_EDITING_NOTE = "A run keeps the ground that it was made with. To correct the map, open the scan itself."


class ViewerSession:
    """One agent in one scene, with an optional episode. It is used by one thread.

    Args:
        scene: The initial scene.
        simulation: Gives the sensors, the step sizes and the collision model.
        device: The render device.
        replay_loaders: By label, a function that loads a stored episode and its scene, or raises `InputError`.
        policy_loaders: By name, a function that resolves a policy's config, or raises `InputError`. The first is the
            default.
        episodes_path: The file for saved episodes. The default is `ID_episodes.json`.
        run_seed: The seed of the stored run that the scenes belong to, if any. The maps of a run cannot be edited.

    Attributes:
        agent: The agent.
        playback: The episode that is being replayed or run, if any.

    Raises:
        InputError: If the device is unavailable, or the scene does not support the collision model.
    """

    def __init__(
        self,
        scene: Scene,
        simulation: SimulationConfig,
        *,
        device: str,
        replay_loaders: Mapping[str, Callable[[], tuple[Scene, EpisodeRecord]]],
        policy_loaders: Mapping[str, Callable[[], PolicySetup]],
        episodes_path: Path | None = None,
        run_seed: int | None = None,
    ) -> None:
        self.agent = TeleoperationAgent(scene, simulation, device=device)
        self.playback: Playback | None = None
        self._device = device
        self._replay_loaders = replay_loaders
        self._policy_loaders = policy_loaders
        self._choices = {"replays": list(replay_loaders), "policies": list(policy_loaders)}
        self._episodes_path = episodes_path
        self._run_seed = run_seed
        self._adapter: PolicyAdapter | None = None
        self._draft = EpisodeDraft()
        self._measurement = Measurement()
        self._map_panel = MapPanel()
        self._shows_walkable_map = False
        self._sensor_inputs: tuple[Any, ...] = ()
        self._sensor_state: dict[str, Any] = {}
        self._map_tools: MapTools | None = None
        self._editing_note = RUN_EDITING_NOTE
        if run_seed is None:
            try:
                self._map_tools = MapTools(ScanEditor(scene))
            except InputError as error:
                self._editing_note = str(error)

    def execute_command(self, command: commands.Command) -> str:
        """Apply a command, and return a sentence for the user, which may be empty.

        Raises:
            InputError: If the command cannot be applied.
        """
        agent = self.agent
        match command:
            case commands.StepAgent():
                self._step_agent(command)
            case commands.MoveAgent(point_m):
                agent.set_pose(self._find_position(point_m), agent.heading_rad)
                self._pause_playback()
            case commands.SelectLevel(z_m):
                if not agent.move_to_level(z_m):
                    raise InputError(f"There is no ground at a height of {z_m:.2f} m.")
                self._pause_playback()
            case commands.ShowWalkableMap(is_enabled):
                self._shows_walkable_map = is_enabled
            case commands.RenderMapDetail(min_corner_m, max_corner_m):
                self._map_panel.render_detail(agent, np.array([min_corner_m, max_corner_m]))
            case commands.ResetViewer():
                self._close_playback()
                self._draft = EpisodeDraft()
                self._measurement.clear_points()
                agent.reset_pose()
            case commands.SetStart() | commands.SetGoal() | commands.SetEpisodeOptions():
                self._update_draft(command)
            case commands.RunPolicy(name):
                self._run_policy(name)
            case commands.SaveEpisode():
                default_path = Path(f"{agent.scene.id}_episodes.json")
                path, index = self._draft.save_episode(
                    agent.scene, agent.simulation, self._episodes_path or default_path
                )
                return f"Saved as episode {index} of {path}."
            case commands.LoadReplay(label):
                self._load_replay(label)
            case commands.SeekStep(step) if self.playback:
                self._pause_playback()
                self.playback.seek_step(step)
            case commands.SetPlaying(is_playing) if self.playback:
                self.playback.set_playing(is_playing)
            case commands.MeasureOnMap(point_m):
                self._measurement.add_point(np.array(point_m))
            case commands.MeasureInCamera(image_fractions):
                self._measurement.add_camera_point(agent, image_fractions)
            case commands.ClearMeasurement():
                self._measurement.clear_points()
            case commands.AddEdit() | commands.UndoEdit() | commands.SetScale():
                return self._edit_map(command)
        return ""

    def describe_state(self) -> dict[str, Any]:
        """Return the state of the page. Only the images that have become outdated are rendered."""
        agent = self.agent
        self._map_panel.update_images(agent)
        crowd = None if self.playback else agent.get_crowd()
        state = {
            "scene": {"id": agent.scene.id, "area_m2": agent.scene.ground.area_m2},
            "choices": self._choices,
            "agent": {
                "position_m": agent.position_m.tolist(),
                "heading_deg": math.degrees(agent.heading_rad),
                "radius_m": agent.simulation.robot.body.radius_m,
                "collided": agent.collided,
                "pedestrians_m": convert_to_map_points(crowd.poses if crowd else None),
            },
            "shows_walkable_map": self._shows_walkable_map,
            "playback": self.playback.describe_progress() if self.playback else None,
            "edits": self._map_tools.describe_edits(agent) if self._map_tools else {"note": self._editing_note},
            "measurement": self._measurement.describe_points(agent),
            **self._draft.describe_draft(agent.scene, agent.simulation),
            **self._map_panel.state,
            **self._describe_sensors(),
        }
        if self.playback:
            state["markers"] = self.playback.describe_markers()
        return state

    def close_session(self) -> None:
        """End the live episode, and close its policy."""
        self._close_playback()

    def _describe_sensors(self) -> dict[str, Any]:
        agent = self.agent
        playback = self.playback
        step = playback.step if playback else 0
        pose = (*agent.position_m, agent.heading_rad, agent.step_count)  # Pedestrians also move in a blocked step.
        inputs = (agent, agent.scene, pose, playback, step, self._shows_walkable_map)
        if inputs != self._sensor_inputs:
            values = (playback.read_sensors() if playback else None) or sensor_panel.read_agent_sensors(agent)
            rgb = np.asarray(values.pop(sensor_panel.PRIMARY_IMAGE_KEY))[-1]
            if self._shows_walkable_map:
                rgb = agent.tint_walkable_pixels(rgb, np.asarray(values["depth"]))
            values = {
                key: sensor_panel.convert_ranges_to_points(key, value, agent.simulation)
                for key, value in values.items()
            }
            self._sensor_state = {
                "camera": {"url": encode_image(Image.fromarray(rgb)), "size_px": rgb.shape[1::-1]},
                "sensors": [sensor_panel.describe_observation(key, value) for key, value in values.items()],
            }
            self._sensor_inputs = inputs
        return self._sensor_state

    def _find_position(self, point_m: tuple[float, float]) -> np.ndarray:
        position_m = self.agent.find_position(np.array(point_m))
        if position_m is None:
            raise InputError(
                f"This floor level has no walkable ground within {self.agent.simulation.max_shift_m:g} m of "
                f"({point_m[0]:.1f}, {point_m[1]:.1f}). The walkable map shows where it has."
            )
        return position_m

    def _step_agent(self, command: commands.StepAgent) -> None:
        agent = self.agent
        start_m = self._draft.start_m
        is_at_start = not self.playback and start_m is not None and np.allclose(start_m[:2], agent.position_m[:2])
        self._pause_playback()
        agent.execute_step(forward_steps=command.forward_steps, left_turns=command.left_turns)
        if is_at_start and not command.forward_steps:
            self._draft.start_heading_rad = agent.heading_rad

    def _update_draft(self, command: commands.SetStart | commands.SetGoal | commands.SetEpisodeOptions) -> None:
        draft = self._draft
        if isinstance(command, commands.SetEpisodeOptions):
            draft.goal_radius_m = command.goal_radius_m
            draft.instruction = command.instruction
        elif isinstance(command, commands.SetGoal):
            draft.goal_m = self._find_position(command.point_m)
        else:
            draft.start_m = self._find_position(command.point_m)
            draft.start_heading_rad = self.agent.heading_rad
            self.agent.set_pose(draft.start_m, draft.start_heading_rad)
        self._close_playback()

    def _run_policy(self, name: str) -> None:
        if name not in self._policy_loaders:
            raise InputError(f"There is no policy {name!r:.80}.")
        agent = self.agent
        episode = self._draft.create_episode(agent.scene, agent.simulation, self._draft.episode_id)
        setup = self._policy_loaders[name]()
        if setup.simulation.robot.body != agent.simulation.robot.body:
            raise InputError(
                f"The policy {name} has another body than this ground. Start the viewer with policy={name}."
            )
        self._close_playback()
        if setup.simulation != agent.simulation:
            self.agent = TeleoperationAgent(agent.scene, setup.simulation, device=self._device)
        # A new policy for each episode starts from its seed, so that the same episode gives the same run.
        policy = setup.build_policy()
        self._adapter = PolicyAdapter(policy, setup.simulation, query_every_n=setup.query_every_n, device=self._device)
        self.playback = Playback(
            LiveEpisode(self._adapter, episode, self.agent, setup.seed), name, self.agent, setup.seed
        )

    def _load_replay(self, label: str) -> None:
        self._close_playback()
        if label not in self._replay_loaders:
            return
        scene, record = self._replay_loaders[label]()
        if scene is not self.agent.scene:
            self.agent = TeleoperationAgent(scene, self.agent.simulation, device=self._device)
            self._measurement.clear_points()
        self.playback = Playback(record, label, self.agent, self._run_seed or 0)
        # Another policy can then be run on the same episode.
        self._draft.episode_id = record.episode_id
        self._draft.start_m = record.trajectory.positions_m[0]
        self._draft.start_heading_rad = float(record.trajectory.headings_rad[0])
        self._draft.goal_m = record.goal_m
        self._draft.goal_radius_m = record.goal_radius_m
        self._draft.instruction = record.instruction

    def _edit_map(self, command: commands.AddEdit | commands.UndoEdit | commands.SetScale) -> str:
        tools = self._map_tools
        if tools is None:
            raise InputError(self._editing_note)
        previous_scale = tools.editor.alignment.scale
        if isinstance(command, commands.AddEdit):
            message = tools.add_polygon(command.action, np.array(command.vertices_m), self.agent.get_floor_level().z_m)
        elif isinstance(command, commands.SetScale):
            message = tools.set_scale(self._measurement.distance_m, command.distance_m)
        else:
            message = tools.undo_change()
        self._close_playback()
        scale_factor = tools.editor.alignment.scale / previous_scale
        self.agent.replace_scene(tools.editor.scene, scale_factor=scale_factor)
        if scale_factor != 1:
            self._draft.clear_points()
            self._measurement.clear_points()
        return message

    def _pause_playback(self) -> None:
        if self.playback:
            self.playback.is_playing = False

    def _close_playback(self) -> None:
        playback = self.playback
        adapter = self._adapter
        self.playback = None
        self._adapter = None
        if playback:
            playback.close_playback()
        if adapter and hasattr(adapter.policy, "close"):
            adapter.policy.close()
