from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from msgspec import Meta

from wandersplat import InputError
from wandersplat.utils.config_parser import dump_config, parse_config, validate_config
from wandersplat.utils.registry import ComponentConfig, Registry


class ShapeConfig(ComponentConfig):
    registry = Registry("shapes", {})


@ShapeConfig.registry.register
@dataclass(frozen=True, kw_only=True)
class CircleConfig(ShapeConfig):
    type = "circle"
    radius_m: Annotated[float, Meta(gt=0)] = 1.0
    segment_count: int = 8

    def __post_init__(self):
        validate_config(self)


@ShapeConfig.registry.register
@dataclass(frozen=True, kw_only=True)
class SquareConfig(ShapeConfig):
    type = "square"
    side_m: float = 2.0


@dataclass(frozen=True, kw_only=True)
class RootConfig:
    name: str
    mode: Literal["fast", "exact"] = "fast"
    path: Path | None = None
    limit_m: float | None = 5.0
    shape: ShapeConfig = field(default_factory=lambda: CircleConfig(segment_count=3))
    named_shapes: dict[str, ShapeConfig] = field(default_factory=lambda: {"front": CircleConfig()})
    extra_shapes: tuple[ShapeConfig, ...] = ()


def test_nested_values_merge_with_defaults_and_round_trip():
    values = {"name": 17, "path": "a/b", "shape": {"radius_m": "2"}, "named_shapes": {"rear": "square"}}
    config = parse_config(RootConfig, values | {"extra_shapes": [{"type": "square", "side_m": 3}]})
    assert config == RootConfig(
        name="17",
        path=Path("a/b"),
        shape=CircleConfig(radius_m=2.0, segment_count=3),
        named_shapes={"front": CircleConfig(), "rear": SquareConfig()},
        extra_shapes=(SquareConfig(side_m=3.0),),
    )
    assert parse_config(RootConfig, dump_config(config)) == config


def test_base_supplies_omitted_fields_and_null_removes_an_entry():
    base = RootConfig(name="base", mode="exact")
    config = parse_config(RootConfig, {"limit_m": None, "named_shapes": {"front": None}}, base=base)
    assert config == RootConfig(name="base", mode="exact", limit_m=None, named_shapes={})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "name is required"),
        ({"name": "a", "shape": {"radius": 1}}, "Unknown config key shape.radius. Did you mean shape.radius_m?"),
        ({"name": "a", "shape": {"radius_m": -1}}, "shape.radius_m is -1"),
        ({"name": "a", "shape": "circel"}, "Did you mean circle?"),
        ({"name": "a", "shape": {"type": "square", "radius_m": 1}}, "Unknown config key shape.radius_m"),
        ({"name": "a", "mode": "slow"}, "Use one of: fast, exact"),
        ({"name": "a", "limit_m": float("nan")}, "finite"),
        ({"name": "a", "shape": 3}, "expected a mapping"),
    ],
)
def test_invalid_values_are_rejected_by_key(values, message):
    with pytest.raises(InputError, match=message):
        parse_config(RootConfig, values)


def test_direct_construction_is_validated_and_normalised():
    assert type(CircleConfig(radius_m=np.int64(2)).radius_m) is float
    with pytest.raises(InputError, match="radius_m is 0"):
        CircleConfig(radius_m=0)


def test_registry_rejects_a_second_class_with_the_same_name():
    class OtherCircleConfig(ShapeConfig):
        type = "circle"

    with pytest.raises(InputError, match="already registered"):
        ShapeConfig.registry.register(OtherCircleConfig)
