"""Residual checkpoints: Stable-Baselines3's archive, with one JSON member of metadata. Reading unpickles no code."""

import io
import pickle
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from wandersplat.runs.header import PolicyIdentity
from wandersplat.utils import file_formats
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.errors import InputError

FORMAT_VERSION = 1
METADATA_MEMBER = "wandersplat.json"
WEIGHTS_MEMBER = "policy.pth"
OPTIMIZER_MEMBER = "policy.optimizer.pth"
FINAL_CHECKPOINT_NAME = "model.zip"
_PERIODIC_CHECKPOINT_PATTERN = re.compile(r"model_(\d+)_steps\.zip")
_ADVICE = "Use a model.zip that `wandersplat train` wrote."


class ResidualMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """What a residual checkpoint stores beside its weights.

    Attributes:
        format_version: Version of this format.
        base: Identity of the frozen base policy.
        rules: The flat form of the simulation config in training.
        simulation: The other simulation fields, or None if the checkpoint does not record them.
        query_every_n: Simulator steps for which an action was held, or None if the checkpoint does not record it.
        seed: The training seed.
        max_vx: Maximum correction of the forward speed, in m/s.
        max_yaw_rate: Maximum correction of the yaw rate, in rad/s.
        step_count: Time steps that the weights were trained on.
        sample_count: Weight of the normalisation statistics, in samples.
        mean: Mean of each feature.
        variance: Variance of each feature.
    """

    format_version: int = FORMAT_VERSION
    base: PolicyIdentity
    rules: dict[str, Any]
    simulation: dict[str, Any] | None = None
    query_every_n: Annotated[int, Meta(ge=1)] | None = None
    seed: Annotated[int, Meta(ge=0)]
    max_vx: Annotated[float, Meta(gt=0)]
    max_yaw_rate: Annotated[float, Meta(gt=0)]
    step_count: Annotated[int, Meta(ge=0)] = msgspec.field(default=0, name="steps")
    sample_count: Annotated[float, Meta(ge=0)] = msgspec.field(default=0.0, name="count")
    mean: list[float] = []
    variance: list[Annotated[float, Meta(ge=0)]] = []


class _VersionTag(msgspec.Struct):
    format_version: int


def decode_metadata[Metadata](
    text: bytes | str, metadata_class: type[Metadata], max_version: int, path: Path
) -> Metadata:
    """Decode the JSON metadata of the checkpoint at `path`.

    Raises:
        InputError: If its `format_version` exceeds `max_version`, or it does not match `metadata_class`.
    """
    try:
        version = msgspec.json.decode(text, type=_VersionTag).format_version
        if version <= max_version:
            return msgspec.json.decode(text, type=metadata_class)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}: schema validation of the checkpoint's metadata failed: {error}.") from None
    raise InputError(
        f"{path}: format_version is {version}; the maximum supported is {max_version}. Upgrade Wandersplat."
    )


def read_residual_metadata(path: Path) -> ResidualMetadata:
    """Read the metadata of a residual checkpoint, without importing torch.

    Raises:
        InputError: If the file is not a residual checkpoint of a supported version.
    """
    return decode_metadata(_read_member(path, METADATA_MEMBER) or b"", ResidualMetadata, FORMAT_VERSION, path)


def read_state_dict(path: Path, member: str) -> dict[str, Any]:
    """Read `WEIGHTS_MEMBER` or `OPTIMIZER_MEMBER` into CPU tensors. An absent member gives an empty dict.

    Raises:
        InputError: If the member is corrupt, or holds anything but tensors and plain values.
    """
    import torch

    content = _read_member(path, member)
    if content is None:
        return {}
    try:
        return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError, EOFError, TypeError, ValueError):
        raise InputError(f"{path}: the member {member} is not a valid state dict. {_ADVICE}") from None


def get_periodic_checkpoint_path(output_directory: Path, step_count: int) -> Path:
    """Return the path of the checkpoint that a training run in `output_directory` saves after `step_count` steps."""
    return output_directory / "checkpoints" / f"model_{step_count}_steps.zip"


def find_periodic_checkpoints(output_directory: Path) -> dict[int, Path]:
    """Return the periodic checkpoints of the training run in `output_directory`, by step count."""
    matches = {
        path: _PERIODIC_CHECKPOINT_PATTERN.fullmatch(path.name) for path in output_directory.glob("checkpoints/*")
    }
    return {int(match[1]): path for path, match in matches.items() if match}


def is_trained(path: Path) -> bool:
    """Return whether any gradient step has been applied to the weights of a residual checkpoint."""
    has_optimizer_history = read_state_dict(path, OPTIMIZER_MEMBER).get("state") != {}
    return read_residual_metadata(path).step_count > 0 and has_optimizer_history


def validate_final_checkpoint(path: Path) -> None:
    """Reject a `model.zip` that is older than a periodic checkpoint beside it. A killed run of 0.2.0 leaves one.

    Raises:
        InputError: Naming the newest checkpoint.
    """
    step_count = read_residual_metadata(path).step_count
    periodic_paths = find_periodic_checkpoints(path.parent)
    if path.name == FINAL_CHECKPOINT_NAME and max(periodic_paths, default=0) > step_count:
        state = f"from step {step_count:,}" if step_count else "untrained"
        raise InputError(
            f"{path} is {state}, because its training run was killed. "
            f"Use the newest checkpoint, {periodic_paths[max(periodic_paths)]}."
        )


def _read_member(path: Path, name: str) -> bytes | None:
    with file_formats.open_data_file(path) as data:
        archive = ZipArchive(data) if file_formats.detect_file_type(data) == file_formats.ZIP else None
        if archive is None or METADATA_MEMBER not in archive.names:
            raise file_formats.FormatError(f"is not a checkpoint. {_ADVICE}")
        return archive.read(name) if name in archive.names else None
