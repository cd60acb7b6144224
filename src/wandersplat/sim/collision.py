"""Collision models: continuous motion on a scene's ground, and motion on the pixels of its occupancy map."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from wandersplat.datasets.scene import Scene
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

Motion = Literal["continuous", "grid"]


class CollisionModel(Protocol):
    """Resolves translations against the obstacles of one scene."""

    def move_agents(
        self, positions_m: np.ndarray, nodes: np.ndarray, translations_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Translate a batch of agents, without modifying the arguments.

        Args:
            positions_m: (B, 3) start positions on the ground.
            nodes: (B,) their navigation mesh nodes.
            translations_m: (B, 2) translations in the world frame.

        Returns:
            The (B, 3) end positions, their (B,) nodes, and (B,) whether each agent collided.
        """
        ...


@dataclass(frozen=True, kw_only=True)
class CollisionConfig:
    """Selects the collision model.

    Attributes:
        motion: `continuous` moves on the ground, and `grid` on the pixels of the scene's occupancy map.
        slide: Whether an agent slides along an obstacle instead of stopping at it. `grid` does not support it.
    """

    motion: Motion = "continuous"
    slide: bool = True

    def __post_init__(self) -> None:
        validate_config(self, "collision")
        if self.slide and self.uses_grid:
            raise InputError("env.motion=grid does not support sliding. Set env.slide=false or env.motion=continuous.")

    @property
    def uses_grid(self) -> bool:
        """Whether agents move on the pixels of the occupancy map."""
        return self.motion == "grid"

    def create_model(self, scene: Scene) -> CollisionModel:
        """Return the collision model for `scene`.

        Raises:
            InputError: If `motion` is `grid` and the scene has no occupancy map.
        """
        return GridCollision(scene) if self.uses_grid else ContinuousCollision(scene, slide=self.slide)


class ContinuousCollision:
    """Traces each translation across the scene's ground."""

    def __init__(self, scene: Scene, *, slide: bool) -> None:
        self._ground = scene.ground
        self._slide = slide

    def move_agents(
        self, positions_m: np.ndarray, nodes: np.ndarray, translations_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `CollisionModel.move_agents`."""
        return self._ground.move_agents(positions_m, nodes, translations_m, slide=self._slide)


class GridCollision:
    """Traces each translation along a line of pixels of the scene's occupancy map, as GN-Bench does."""

    def __init__(self, scene: Scene) -> None:
        if scene.occupancy_map is None:
            raise InputError(
                f"env.motion=grid requires an occupancy map, and scene {scene.id} has none. Set env.motion=continuous."
            )
        self._occupancy_map = scene.occupancy_map

    def move_agents(
        self, positions_m: np.ndarray, nodes: np.ndarray, translations_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `CollisionModel.move_agents`. A pixel determines its node, so `nodes` is unused."""
        return self._occupancy_map.move_agents(positions_m, translations_m)


def snap_scene_points(scene: Scene, points_m: np.ndarray, *, max_shift_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Snap points to the walkable surface of a scene.

    Args:
        scene: A scene with an occupancy map uses GN-Bench's ring search, which has no distance limit.
        points_m: (B, 3) world points, at floor height or at camera height.
        max_shift_m: Maximum horizontal distance between a point and its snapped position.

    Returns:
        The (B, 3) positions and their (B,) nodes. The node is -1 where no walkable position is in range.
    """
    if scene.occupancy_map is not None:
        return scene.occupancy_map.snap_points(points_m)
    return scene.ground.snap_points(points_m, max_shift_m=max_shift_m)
