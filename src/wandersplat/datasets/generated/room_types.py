"""The floor materials and furniture of each type of room."""

from collections.abc import Sequence
from dataclasses import dataclass

from wandersplat.datasets.generated import furniture
from wandersplat.datasets.generated.furniture import FurnitureModel
from wandersplat.datasets.generated.materials import Material, create_material


def _create_plank_material(light_hex: str, dark_hex: str, *, density: float) -> Material:
    return create_material(
        light_hex, dark_hex, density=density, cell_size_m=(1.3, 0.17), row_shift=0.37, seam_brightness=0.6
    )


def _create_tile_material(light_hex: str, dark_hex: str, *, density: float) -> Material:
    return create_material(light_hex, dark_hex, density=density, cell_size_m=(0.45, 0.45), seam_brightness=0.6)


_PLANKS = [
    _create_plank_material("c89c68", "ab7c4c", density=640),
    _create_plank_material("9a6a42", "7a4f30", density=1200),
    _create_plank_material("dcc09a", "c2a078", density=560),
]
_TILES = [
    _create_tile_material("dcd8ce", "c4c0b6", density=560),
    _create_tile_material("c07c58", "a5603f", density=680),
    _create_tile_material("9aa4a8", "7f8a90", density=600),
]
# Real captures have very few Gaussians on an untextured floor.
_CARPETS = [create_material(color, density=46) for color in ("b5aa98", "8f9aa3", "a89a94")]


@dataclass(frozen=True, kw_only=True)
class RoomType:
    """The contents of a room.

    Attributes:
        floor_materials: Materials from which one is sampled for the floor.
        wall_furniture: Models that stand against a wall, in descending priority. Those that do not fit are omitted.
        freestanding_furniture: Models that stand near the center of the room if they fit, and otherwise against a wall.
        has_rug: Whether the room has a rug if it is large enough.
        has_extra_furniture: Whether `EXTRA_FURNITURE` is added in proportion to the floor area.
    """

    floor_materials: Sequence[Material]
    wall_furniture: Sequence[FurnitureModel]
    freestanding_furniture: Sequence[FurnitureModel] = ()
    has_rug: bool = False
    has_extra_furniture: bool = True


EXTRA_FURNITURE = [furniture.PLANT, furniture.BOOKSHELF, furniture.SIDEBOARD, furniture.ARMCHAIR]

LIVING_ROOM = RoomType(
    floor_materials=_PLANKS,
    wall_furniture=[
        furniture.SOFA,
        furniture.TELEVISION,
        furniture.BOOKSHELF,
        furniture.ARMCHAIR,
        furniture.PLANT,
        furniture.FLOOR_LAMP,
        furniture.BOOKSHELF,
        furniture.PLANT,
    ],
    freestanding_furniture=[furniture.COFFEE_TABLE],
    has_rug=True,
)
KITCHEN = RoomType(
    floor_materials=_TILES,
    wall_furniture=[furniture.KITCHEN_COUNTER, furniture.FRIDGE, furniture.SIDEBOARD, furniture.PLANT],
    freestanding_furniture=[furniture.DINING_SET],
)
BEDROOM = RoomType(
    floor_materials=_PLANKS,
    wall_furniture=[furniture.BED, furniture.WARDROBE, furniture.SIDEBOARD, furniture.ARMCHAIR, furniture.PLANT],
    has_rug=True,
)
CARPETED_BEDROOM = RoomType(
    floor_materials=_CARPETS,
    wall_furniture=[furniture.BED, furniture.WARDROBE, furniture.DESK, furniture.BOOKSHELF, furniture.FLOOR_LAMP],
)
OFFICE = RoomType(
    floor_materials=_PLANKS,
    wall_furniture=[
        furniture.DESK,
        furniture.BOOKSHELF,
        furniture.BOOKSHELF,
        furniture.ARMCHAIR,
        furniture.FLOOR_LAMP,
        furniture.PLANT,
    ],
    has_rug=True,
)
BATHROOM = RoomType(
    floor_materials=_TILES,
    wall_furniture=[furniture.BATHTUB, furniture.WASHBASIN, furniture.PLANT],
    has_extra_furniture=False,
)
CORRIDOR = RoomType(
    floor_materials=_PLANKS,
    wall_furniture=[furniture.SIDEBOARD, furniture.PLANT, furniture.BOOKSHELF, furniture.PLANT],
)
