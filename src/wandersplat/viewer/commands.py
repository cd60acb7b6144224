"""The JSON messages that the page sends. The key `type` holds the name of the class."""

from typing import Annotated

import msgspec
from msgspec import Meta

from wandersplat.navmesh.editing.edits import MAX_VERTEX_COUNT, Coordinate, EditAction

type Point = tuple[Coordinate, Coordinate]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Length = Annotated[float, Meta(gt=0, le=1e6)]
StepCount = Annotated[int, Meta(ge=-1, le=1)]


class Command(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """Base class of the messages."""


class StepAgent(Command, frozen=True):
    forward_steps: StepCount = 0
    left_turns: StepCount = 0


class MoveAgent(Command, frozen=True):
    point_m: Point


class SelectLevel(Command, frozen=True):
    z_m: Coordinate


class ShowWalkableMap(Command, frozen=True):
    is_enabled: bool


class RenderMapDetail(Command, frozen=True):
    min_corner_m: Point
    max_corner_m: Point


class ResetViewer(Command, frozen=True):
    pass


class SetStart(Command, frozen=True):
    point_m: Point


class SetGoal(Command, frozen=True):
    point_m: Point


class SetEpisodeOptions(Command, frozen=True):
    goal_radius_m: Length
    instruction: str


class RunPolicy(Command, frozen=True):
    name: str


class SaveEpisode(Command, frozen=True):
    pass


class LoadReplay(Command, frozen=True):
    label: str  # empty for no replay


class SeekStep(Command, frozen=True):
    step: int


class SetPlaying(Command, frozen=True):
    is_playing: bool


class AddEdit(Command, frozen=True):
    action: EditAction
    vertices_m: Annotated[list[Point], Meta(min_length=3, max_length=MAX_VERTEX_COUNT)]


class UndoEdit(Command, frozen=True):
    pass


class MeasureOnMap(Command, frozen=True):
    point_m: Point


class MeasureInCamera(Command, frozen=True):
    image_fractions: tuple[Fraction, Fraction]


class ClearMeasurement(Command, frozen=True):
    pass


class SetScale(Command, frozen=True):
    distance_m: Length
