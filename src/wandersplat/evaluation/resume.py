"""Checks that a command may add to a run directory: that its config, policy and scenes equal the stored ones."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, Protocol

import msgspec

from wandersplat.datasets.scene import SceneSource
from wandersplat.policies.base import PolicyCapabilities
from wandersplat.runs.comparison import find_differences, find_robot_name_difference
from wandersplat.runs.header import PolicyIdentity, PolicyMetadata, RunHeader, VideoRunHeader
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.sim.config import PRESETS
from wandersplat.sim.serialization import deserialize_simulation, serialize_simulation
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_digest

MAX_REPORTED_DIFFERENCES = 5
CONTENT_ROLE = "content"  # the role of a digest of scene data in memory
ALIGNMENT_ROLE = "alignment"
COLLIDER_ROLE = "mesh"


class PolicyComparator(Protocol):
    """Compares the current policy with a stored one. Each method returns descriptions of the differences."""

    def compare_identity(self, stored: PolicyIdentity) -> list[str]:
        """Compare the config, source code and input files."""
        ...

    def compare_metadata(self, stored: PolicyMetadata, current: PolicyMetadata) -> list[str]:
        """Compare the `policy_identity` that the built policies report."""
        ...

    def find_changes(self) -> list[str]:
        """Compare the source code and input files with those at the start of this command."""
        ...


def raise_on_differences(directory: RunDirectory, differences: Iterable[str], advice: str = "") -> None:
    """Raise `InputError` if the current command differs from the run in `directory`. `advice` is a further fix."""
    if details := "; ".join(list(differences)[:MAX_REPORTED_DIFFERENCES]):
        raise InputError(
            f"Config mismatch with the run in {directory.path}: {details}. "
            f"Choose another output directory, or delete this one.{advice}"
        )


def validate_header(
    directory: RunDirectory, header: RunHeader | VideoRunHeader, policy: PolicyComparator | None
) -> None:
    """Raise `InputError` if the stored `run.json` describes another run."""
    stored = directory.read_header()
    if stored is None:
        return
    # A field that the stored run lacks takes its original value.
    rules, simulation = serialize_simulation(deserialize_simulation(stored.rules, stored.simulation))
    stored = msgspec.structs.replace(stored, rules=rules, simulation=simulation)
    raise_on_differences(directory, find_robot_name_difference(stored.simulation, header.simulation))
    differences = list(find_differences(_dump_config_fields(stored), _dump_config_fields(header)))
    if policy and isinstance(stored, RunHeader):
        differences += policy.compare_identity(stored.identity)
    # Release 0.2.0 used the `wanderland` preset for some datasets that now select their own.
    stored_preset = _find_nearest_preset(stored.rules)
    is_other_preset = stored_preset != _find_nearest_preset(header.rules)
    advice = f" To resume it instead, add rules={stored_preset}." if is_other_preset else ""
    raise_on_differences(directory, differences, advice)


def validate_policy_metadata(
    directory: RunDirectory, metadata: PolicyMetadata, policy: PolicyComparator | None
) -> None:
    """Raise `InputError` if the stored `policy.json` describes another policy, or another render back end."""
    stored = directory.read_policy_metadata()
    if stored is None or policy is None:
        return
    differences = list(find_differences(_dump_metadata_fields(stored), _dump_metadata_fields(metadata)))
    raise_on_differences(directory, differences + policy.compare_metadata(stored, metadata))


def validate_scene_data(directory: RunDirectory, source: SceneSource) -> None:
    """Raise `InputError` if the stored records of a scene were made from other data."""
    stored_digests = directory.read_data_digests(source.scene_id)
    if not stored_digests:
        return
    if changed_path := directory.find_changed_file(source.scene_id, source.files):
        raise_on_differences(directory, [f"{changed_path} has changed"])
    current_digests = get_content_digests(source)
    is_content_changed = any(stored_digests.get(role, digest) != digest for role, digest in current_digests.items())
    is_collider_changed = (COLLIDER_ROLE in stored_digests) != (COLLIDER_ROLE in source.files)
    has_common_role = not stored_digests.keys().isdisjoint({*source.files, *current_digests})
    if is_content_changed or is_collider_changed or not has_common_role:
        raise_on_differences(directory, [f"the data of scene {source.scene_id} has changed"])


def get_content_digests(source: SceneSource) -> dict[str, str]:
    """Return the digests, by role, of the scene data that is not in files."""
    digests = {CONTENT_ROLE: source.content_digest} if source.content_digest else {}
    if source.alignment:  # Episode digests cover it too, but only for ids that the run already has.
        digests[ALIGNMENT_ROLE] = compute_digest([memoryview(source.alignment_key.encode())])
    return digests


def _find_nearest_preset(rules: dict[str, Any]) -> str:
    return min(PRESETS, key=lambda name: len(list(find_differences(asdict(PRESETS[name].rules), rules))))


def _dump_config_fields(header: RunHeader | VideoRunHeader) -> dict[str, Any]:
    fields = _convert_to_json(header)
    return {key: value for key, value in fields.items() if key not in PolicyIdentity.__struct_fields__}


def _dump_metadata_fields(metadata: PolicyMetadata) -> dict[str, Any]:
    capabilities = asdict(PolicyCapabilities(context_size=0)) | metadata.policy_capabilities
    return _convert_to_json({"policy_capabilities": capabilities, "drawn_on": metadata.render_device})


def _convert_to_json(value: Any) -> dict[str, Any]:
    """Tuples become lists, as they are in a stored file."""
    return json.loads(msgspec.json.encode(value))
