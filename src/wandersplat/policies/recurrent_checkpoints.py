"""Imitation checkpoints: a safetensors file with the weights of a `RecurrentNetwork` and JSON metadata.

This module imports torch only to read or write weights.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from safetensors import SafetensorError, safe_open

from wandersplat.policies.checkpoints import decode_metadata
from wandersplat.policies.training_conditions import (
    QUERY_RATE_KEY,
    RENDER_MODE_KEY,
    flatten_robot_values,
    select_required_robot_values,
)
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 2
METADATA_KEY = "wandersplat"
CAMERA_FIELDS = ("width", "height", "hfov_deg", "camera_height_m", "near_m", "background")
_VERSION_1_MODULE_NAMES = {"eyes": "image_encoder", "senses": "state_encoder", "mix": "fusion"}


class RecurrentMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The conditions that a recurrent network was trained under. None means that the file does not record it.

    Attributes:
        format_version: Version of this format.
        width: Image width, in pixels.
        height: Image height, in pixels.
        hfov_deg: Horizontal field of view.
        camera_height_m: Height of the camera above the ground.
        near_m: Near clipping distance.
        background: Grey level of empty pixels.
        forward_step_m: Distance that the policy commands at each query.
        query_every_n: Simulator steps between queries.
        round_count: Completed training rounds.
        render_mode: The renderer's mode. Every checkpoint that does not record it was trained in the classic mode.
        robot: The fields of its `RobotConfig`, or None for the default robot.
    """

    format_version: int = FORMAT_VERSION
    width: int
    height: int
    hfov_deg: float
    camera_height_m: float
    near_m: float | None = None
    background: float | None = None
    forward_step_m: Annotated[float, msgspec.Meta(gt=0)]
    query_every_n: int | None = None
    round_count: int | None = None
    render_mode: str = "classic"
    robot: dict[str, Any] | None = None

    def get_required_values(self) -> dict[str, Any]:
        """Return the recorded values that the network must be run with, by config key."""
        values = {f"env.{name}": getattr(self, name) for name in CAMERA_FIELDS}
        values |= {QUERY_RATE_KEY: self.query_every_n, RENDER_MODE_KEY: self.render_mode}
        recorded_values = {name: value for name, value in values.items() if value is not None}
        return recorded_values | select_required_robot_values(self.robot or {})


def migrate_version_1_weights[Value](weights: Mapping[str, Value]) -> dict[str, Value]:
    """Return the weights of a version 1 checkpoint under the keys of version 2. The argument is not modified."""
    migrated = {}
    for key, value in weights.items():
        module_name, separator, parameter_name = key.partition(".")
        migrated[_VERSION_1_MODULE_NAMES.get(module_name, module_name) + separator + parameter_name] = value
    return migrated


def get_config_defaults(policy_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config values of the training, by key, for the resolved settings of a `PilotPolicy`."""
    path = Path(str(policy_values.get("checkpoint"))).expanduser()
    metadata = _read_metadata(path)
    return flatten_robot_values(metadata.robot or {}) | metadata.get_required_values()


def read_recurrent_checkpoint(path: Path) -> tuple[RecurrentMetadata, dict[str, Tensor]]:
    """Return the metadata and the weights, with the keys of the current version.

    Raises:
        InputError: If the file is not an imitation checkpoint of a supported version.
    """
    from safetensors.torch import load_file

    metadata = _read_metadata(path)  # This validates the file's header, and with it the extent of every tensor.
    weights = load_file(path)
    if metadata.format_version == 1:
        weights = migrate_version_1_weights(weights)
    return metadata, weights


def write_recurrent_checkpoint(path: Path, metadata: RecurrentMetadata, weights: Mapping[str, Tensor]) -> None:
    """Write a checkpoint atomically. An existing file is left unchanged."""
    from safetensors.torch import save_file

    contiguous_weights = {key: value.contiguous() for key, value in weights.items()}
    with atomic_path(path, keep_existing=True) as temporary_path:
        save_file(contiguous_weights, temporary_path, {METADATA_KEY: msgspec.json.encode(metadata).decode()})


def _read_metadata(path: Path) -> RecurrentMetadata:
    try:
        with safe_open(path, "numpy") as file:
            metadata_text = (file.metadata() or {}).get(METADATA_KEY, "")
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} cannot be loaded ({error}). Use a file that `wandersplat imitate` wrote.") from None
    return decode_metadata(metadata_text, RecurrentMetadata, FORMAT_VERSION, path)
