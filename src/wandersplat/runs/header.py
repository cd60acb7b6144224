"""The stored description of a run: `run.json` and `policy.json`.

A field that a stored file lacks takes its default, so each default is the behaviour from before the field existed.
"""

from typing import Any

import msgspec

FORMAT_VERSION = 1  # Adding a key keeps the version. Changing a key's meaning increments it and adds a migration.


class PolicyIdentity(msgspec.Struct, frozen=True, kw_only=True):
    """What determines a policy before it is built. It holds no credentials.

    Attributes:
        policy: The policy's name.
        policy_settings: Its config, with interpolations unresolved.
        policy_files: Digests of the files and source code that the config refers to.
        policy_tag: The user's label for anything else that distinguishes it.
        policy_digests: Digests of all of its source code and input files. None where a run did not record them.
    """

    policy: str
    policy_settings: dict[str, Any]
    policy_files: dict[str, str]
    policy_tag: str | None
    policy_digests: dict[str, str] | None = None


class RunHeader(PolicyIdentity, frozen=True, kw_only=True, omit_defaults=True, tag_field="job", tag="score"):
    """Everything except the data that determines the records of an evaluation.

    Attributes:
        format_version: Version of the run directory's format.
        rules: The flat form of the simulation config.
        simulation: The simulation fields that `rules` does not hold.
        query_every_n: Simulator steps for which an action is held.
        seed: The run's seed.
        instruction_column: The column of a split that the instructions came from.
        is_selection: Whether the user selected the episodes by id or outcome, so that they are a biased sample.
        dagger: The DAgger config, if samples were collected.
    """

    format_version: int
    rules: dict[str, Any]
    simulation: dict[str, Any] | None = None
    query_every_n: int
    seed: int
    instruction_column: str | None
    is_selection: bool = msgspec.field(default=False, name="chosen")
    dagger: dict[str, Any] | None = None

    @property
    def identity(self) -> PolicyIdentity:
        return PolicyIdentity(**{name: getattr(self, name) for name in PolicyIdentity.__struct_fields__})


class VideoRunHeader(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="job", tag="render"):
    """Everything except the data that determines the videos of `wandersplat render`."""

    format_version: int
    rules: dict[str, Any]
    simulation: dict[str, Any] | None = None
    video: dict[str, Any]


class PolicyMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """What a worker reports after it has built the policy.

    Attributes:
        privileged: Whether the policy receives inputs that the task withholds.
        policy_capabilities: The fields of its `PolicyCapabilities`.
        policy_identity: Its own `identity`, or a server's handshake metadata.
        policy_inputs: The observation keys that it receives. None where a run did not record them.
        render_device: The type of device that renders its images, or None if it receives no image.
        versions: Versions of Python and of the main packages. They may change between resumes.
    """

    privileged: bool = False
    policy_capabilities: dict[str, Any] = {}
    policy_identity: Any = None
    policy_inputs: list[str] | None = None
    render_device: str | None = msgspec.field(default=None, name="drawn_on")
    versions: dict[str, str] = {}
