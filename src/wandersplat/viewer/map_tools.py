"""The viewer's tools for a scan: polygon edits, undo, and the scale from a measured distance."""

from typing import Any

import numpy as np

from wandersplat.datasets.scan.editor import ScanEditor
from wandersplat.navmesh.editing.edits import EditAction, MapEdit
from wandersplat.navmesh.editing.level_map import LevelMap
from wandersplat.utils.errors import InputError
from wandersplat.viewer.playback import convert_to_map_points
from wandersplat.viewer.teleoperation import TeleoperationAgent

MIN_MEASURED_DISTANCE_M = 0.01
SCALE_DIGITS = 6


class Measurement:
    """Up to two points. Both are from the map, where they have no height, or both from the camera's depth."""

    def __init__(self) -> None:
        self._points_m: list[np.ndarray] = []
        self._camera_clicks: list[tuple[tuple[float, ...], tuple[float, float]]] = []  # pose and image fractions

    @property
    def distance_m(self) -> float | None:
        """The distance between the two points, or None until both are set."""
        return float(np.linalg.norm(self._points_m[1] - self._points_m[0])) if len(self._points_m) == 2 else None

    def clear_points(self) -> None:
        """Start a new measurement."""
        self._points_m = []
        self._camera_clicks = []

    def add_point(self, point_m: np.ndarray) -> None:
        """Add a (2,) or (3,) world point. A third point, or one of the other kind, starts a new measurement."""
        if len(self._points_m) != 1 or len(self._points_m[0]) != len(point_m):
            self.clear_points()
        self._points_m.append(point_m)

    def add_camera_point(self, agent: TeleoperationAgent, image_fractions: tuple[float, float]) -> None:
        """Add the surface point that the agent's camera shows at fractions of its width and height."""
        point_m = agent.find_visible_point(image_fractions)
        if point_m is None:
            raise InputError("The camera shows no surface at that pixel. Click on an object.")
        self.add_point(point_m)
        self._camera_clicks.append(((*agent.position_m, agent.heading_rad), image_fractions))

    def describe_points(self, agent: TeleoperationAgent) -> dict[str, Any]:
        """Return the key `measurement` of the page's state."""
        current_pose = (*agent.position_m, agent.heading_rad)
        return {
            "points_m": [convert_to_map_points(point_m) for point_m in self._points_m],
            "camera_points": [fractions for pose, fractions in self._camera_clicks if pose == current_pose],
            "distance_m": self.distance_m,
        }


class MapTools:
    """Changes a scan through its editor. Each change returns a sentence for the user, or raises `InputError`."""

    def __init__(self, editor: ScanEditor) -> None:
        self.editor = editor

    def add_polygon(self, action: EditAction, vertices_m: np.ndarray, floor_z_m: float) -> str:
        """Add an edit with (V, 2) world vertices, on the floor level at `floor_z_m`."""
        ground = self.editor.scene.ground
        edit = LevelMap(ground, floor_z_m).create_polygon_edit(action, vertices_m)
        self.editor.set_edits([*self.editor.alignment.edits, edit])
        return self._describe_change(ground.area_m2)

    def undo_change(self) -> str:
        """Revert the last edit or change of scale."""
        area_m2 = self.editor.scene.ground.area_m2
        self.editor.undo_change()
        return f"Undone. {self._describe_change(area_m2)}"

    def set_scale(self, measured_m: float | None, true_distance_m: float) -> str:
        """Scale the scan so that the distance that measures `measured_m` becomes `true_distance_m`."""
        if measured_m is None or measured_m < MIN_MEASURED_DISTANCE_M:
            raise InputError("Click two distinct points before you set the scale.")
        area_m2 = self.editor.scene.ground.area_m2
        scale = float(f"{self.editor.alignment.scale * true_distance_m / measured_m:.{SCALE_DIGITS}g}")
        self.editor.set_scale(scale)
        return f"The scale is now {scale:g} m per unit. {self._describe_change(area_m2)}"

    def describe_edits(self, agent: TeleoperationAgent) -> dict[str, Any]:
        """Return the key `edits` of the page's state, with the outlines of the polygons on the agent's level."""
        alignment = self.editor.alignment
        heights_m = agent.get_floor_level().heights_m
        height_range_m = (np.nanmin(heights_m), np.nanmax(heights_m))
        return {
            "path": self.editor.edits_path.name,
            "count": len(alignment.edits),
            "scale": alignment.scale,
            "can_undo": self.editor.can_undo,
            "outlines": [
                {"action": edit.action, "points_m": edit.polygon_m}
                for edit in alignment.edits
                if edit.polygon_m and _is_shown(edit, height_range_m)
            ],
        }

    def _describe_change(self, previous_area_m2: float) -> str:
        return f"The main region had {previous_area_m2:,.1f} m², and has {self.editor.scene.ground.area_m2:,.1f} m²."


def _is_shown(edit: MapEdit, height_range_m: tuple[float, float]) -> bool:
    return edit.action == "crop" or (edit.z_range_m[0] <= height_range_m[1] and edit.z_range_m[1] >= height_range_m[0])
