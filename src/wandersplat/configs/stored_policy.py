"""Rebuilds a policy's settings from a run or a checkpoint, which may come from anyone.

Stored values are data. Only the user's own YAML of that policy selects code and supplies interpolations and
credentials.
"""

import logging
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wandersplat.configs.identity_comparison import load_packaged_settings
from wandersplat.configs.migrations import upgrade_stored_settings
from wandersplat.configs.policy_factory import PolicyFactory, get_deployment_keys
from wandersplat.configs.policy_identity import (
    HIDDEN_PREFIX,
    RESOLVED_SUFFIX,
    VALUE_PREFIX,
    DigestCalculator,
    format_public_settings,
)
from wandersplat.configs.policy_sources import PolicySources
from wandersplat.configs.value_trees import (
    KeyPath,
    format_key,
    get_value,
    has_interpolation,
    has_key_prefix,
    iter_leaves,
)
from wandersplat.runs.header import PolicyIdentity
from wandersplat.utils.credentials import HIDDEN, find_secrets, is_credential, register_secrets
from wandersplat.utils.errors import InputError

logger = logging.getLogger(__name__)

MAX_DEPTH = 50
_HYDRA_KEY = re.compile(r"_\w+_")  # `_target_`, `_args_`, `_partial_`, `_recursive_` and `_convert_`.
# The arguments of these targets name code, as in `hydra.utils.get_class`.
_REFLECTION_TARGETS = ("hydra.", "omegaconf.", "importlib.", "pkgutil.", "pydoc.", "runpy.", "builtins.", "torch.hub.")
# With these arguments, loaders such as `from_pretrained`, `torch.load` and `np.load` run code from the files they read.
_TRUST_KEYS = ("trust_remote_code", "trust_repo", "weights_only", "allow_pickle", "safe_mode")
# These resolvers parse their argument, or select a variable with it.
_COMPUTED_ARGUMENT = re.compile(r"\$\{[^}]*\$\{")
_ABSENT = object()


@dataclass(frozen=True, kw_only=True)
class StoredPolicy:
    """A policy as a run or a checkpoint describes it.

    Attributes:
        identity: The stored identity.
        source_path: The run directory or the checkpoint, for error messages.
        accepts_overrides: Whether the user can supply a value that the identity lacks. If so, such a value is
            required. Otherwise the YAML's value is used, with a warning.
    """

    identity: PolicyIdentity
    source_path: Path
    accepts_overrides: bool


class PolicyRestorer:
    """Merges stored settings with the local YAML of the policy.

    Args:
        stored: The stored policy.
        local_settings: The unresolved settings of the local YAML.
        local_path: That file, for error messages.
        overridden_keys: The `policy.*` keys that the user sets afterwards. Their stored values are not used.
    """

    def __init__(
        self, stored: StoredPolicy, local_settings: dict[str, Any], local_path: Path, overridden_keys: Collection[str]
    ) -> None:
        self._stored = stored
        self._local_settings = local_settings
        self._local_path = local_path
        self._overridden_keys = overridden_keys
        register_secrets(secret for secret in find_secrets(local_settings) if not has_interpolation(secret))
        self._public_settings = format_public_settings(local_settings)
        self._packaged_settings = load_packaged_settings(local_settings["_target_"])
        self._has_local_credentials = any(
            HIDDEN in str(value) or "oc.env" in str(value) for _, value in iter_leaves(self._public_settings)
        )

    def restore_settings(self) -> dict[str, Any]:
        """Return the unresolved settings of the stored policy.

        Raises:
            InputError: If a stored value would select code or be interpolated, or a value is neither stored nor known.
        """
        deployment_keys = get_deployment_keys(self._local_settings["_target_"])
        stored_settings = self._stored.identity.policy_settings
        if _exceeds_depth(stored_settings, MAX_DEPTH):
            raise InputError(f"{self._stored.source_path}: its policy settings nest more than {MAX_DEPTH} levels deep.")
        stored_settings = upgrade_stored_settings(stored_settings)
        stored_settings = {key: value for key, value in stored_settings.items() if key not in deployment_keys}
        settings = self._restore_value(stored_settings, self._local_settings, ())
        settings |= {key: value for key, value in self._local_settings.items() if key in deployment_keys}

        local_code = _find_code_values(self._local_settings)
        stored_code = _find_code_values(settings)
        for key_path in {**local_code, **stored_code}:
            is_different = local_code.get(key_path, _ABSENT) != stored_code.get(key_path, _ABSENT)
            if is_different and not self._is_overridden(key_path):
                raise self._create_error(key_path, "selects other classes or code than the local YAML does")
        return settings

    def validate_indirect_values(
        self, resolve_local: Callable[[str], Any], resolve_restored: Callable[[str], Any]
    ) -> None:
        """Check that no stored value reaches code or a resolver through an interpolation of the local YAML.

        Args:
            resolve_local: Returns the value of a dotted key without the stored settings.
            resolve_restored: Returns it with them.

        Raises:
            InputError: If the stored settings change a value such as `_target_: ${policy.class_name}`.
        """
        code_values = _find_code_values(self._local_settings)
        for key_path, value in iter_leaves(self._local_settings):
            if has_interpolation(value) and (key_path in code_values or _COMPUTED_ARGUMENT.search(value)):
                key = format_key(("policy", *key_path))
                if resolve_local(key) != resolve_restored(key):
                    raise self._create_error(key_path, "is computed from stored values, which could select code")

    def validate_unstored_values(self, factory: PolicyFactory) -> None:
        """Check the values of which only a digest is stored: environment variables and hidden settings.

        Raises:
            InputError: If one that is not known to be a credential has changed.
        """
        identity = self._stored.identity
        calculator = DigestCalculator(factory.written_settings, factory.settings, PolicySources())
        stored_digests = identity.policy_files | (identity.policy_digests or {})
        current_digests = calculator.compute_resolved_digests() | calculator.compute_value_digests()
        hidden_digests = calculator.compute_hidden_digests()
        for digest_key, stored_digest in stored_digests.items():
            key_path = tuple(digest_key.removeprefix(HIDDEN_PREFIX).split("."))
            is_changed = digest_key.startswith(HIDDEN_PREFIX) and hidden_digests.get(digest_key) != stored_digest
            if is_changed and not self._is_overridden(key_path):
                raise self._create_error(key_path, "is hidden, and had another value than it has in the local YAML")
        for key_path, value in iter_leaves(factory.written_settings):
            if not has_interpolation(value) or "oc.env" not in value or self._is_overridden(key_path):
                continue
            for digest_key in (VALUE_PREFIX + format_key(key_path), format_key(key_path) + RESOLVED_SUFFIX):
                if digest_key in stored_digests and digest_key in current_digests:
                    if stored_digests[digest_key] != current_digests[digest_key]:
                        raise self._create_error(key_path, "reads an environment variable that has changed")
                    break

    def _restore_value(self, stored: Any, local: Any, key_path: KeyPath) -> Any:
        """Return the unresolved value at `key_path`, or `_ABSENT` if the policy is built without it."""
        public = get_value(self._public_settings, tuple(key_path), _ABSENT)
        if key_path and has_interpolation(key_path[-1]) and local is _ABSENT:
            raise self._create_error(key_path, "holds an interpolation that the local YAML lacks")
        if stored == public or public == HIDDEN:
            return local
        if isinstance(stored, dict):
            return self._restore_mapping(stored, local if isinstance(local, dict) else {}, key_path)
        if self._is_overridden(key_path) and (stored is not _ABSENT or local is not _ABSENT):
            return None if local is _ABSENT else local
        if stored is _ABSENT:
            return self._restore_absent_value(local, public, key_path)
        if isinstance(stored, list):
            items = [
                self._restore_value(item, get_value(local, (index,), _ABSENT), (*key_path, index))
                for index, item in enumerate(stored)
            ]
            return [None if item is _ABSENT else item for item in items]
        return self._restore_text(stored, local, key_path) if isinstance(stored, str) else stored

    def _restore_mapping(self, stored: dict[str, Any], local: dict[Any, Any], key_path: KeyPath) -> dict[Any, Any]:
        local_keys = {str(key): key for key in local}  # JSON has only string keys.
        restored = {}
        for name in {**local_keys, **stored}:
            key = local_keys.get(name, name)
            value = self._restore_value(stored.get(name, _ABSENT), local.get(key, _ABSENT), (*key_path, name))
            if value is not _ABSENT:
                restored[key] = value
        return restored

    def _restore_absent_value(self, local: Any, public: Any, key_path: KeyPath) -> Any:
        """The stored policy was built without this key, so it is again, unless a packaged YAML has gained the key."""
        if public == get_value(self._packaged_settings, key_path, _ABSENT):
            return local
        key = format_key(("policy", *key_path))
        return local if any(has_key_prefix(other, key) for other in self._overridden_keys) else _ABSENT

    def _restore_text(self, stored: str, local: Any, key_path: KeyPath) -> Any:
        if has_interpolation(stored):
            raise self._create_error(key_path, "holds an interpolation that the local YAML lacks")
        if stored == HIDDEN:
            return self._restore_hidden_value(local, key_path)
        if HIDDEN in stored:
            raise self._create_error(key_path, "held a credential, and the rest of it differs from the local YAML")
        if "://" in stored and self._has_local_credentials:
            raise self._create_error(
                key_path, "is another URL than the local YAML's, and would receive its credentials"
            )
        if stored in ("inf", "-inf", "nan") and not isinstance(local, str):
            return float(stored)  # Strict JSON has no such numbers.
        return stored

    def _restore_hidden_value(self, local: Any, key_path: KeyPath) -> Any:
        """Release 0.2.0 also hid settings such as `stop_token`, whose values the local YAML may no longer have."""
        if is_credential(key_path[-1], "") and not isinstance(local, str | int | float):
            return local  # The user passed the credential as an override.
        if self._stored.accepts_overrides:
            raise self._create_error(key_path, "was not stored")
        logger.warning(
            "%s does not hold policy.%s, so its value in %s is used.",
            self._stored.source_path,
            format_key(key_path),
            self._local_path,
        )
        return local

    def _is_overridden(self, key_path: KeyPath) -> bool:
        return any(has_key_prefix(format_key(("policy", *key_path)), key) for key in self._overridden_keys)

    def _create_error(self, key_path: KeyPath, reason: str) -> InputError:
        key = format_key(("policy", *key_path))
        advice = f"Restore {self._local_path}"
        if self._stored.accepts_overrides:
            advice += f", or add {key}=VALUE"
        return InputError(f"{self._stored.source_path}: the stored setting {key} {reason}. {advice}.")


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max_depth < 0 or any(_exceeds_depth(child, max_depth - 1) for child in children)


def _find_code_values(settings: dict[str, Any]) -> dict[KeyPath, Any]:
    """Return the leaves that determine which code Hydra calls, and how."""
    leaves = dict(iter_leaves(settings))
    reflection_paths = [
        key_path[:-1]
        for key_path, value in leaves.items()
        if key_path[-1] == "_target_" and str(value).startswith(_REFLECTION_TARGETS)
    ]
    return {
        key_path: value
        for key_path, value in leaves.items()
        if any(_HYDRA_KEY.fullmatch(str(key)) or key in _TRUST_KEYS for key in key_path)
        or any(key_path[: len(path)] == path for path in reflection_paths)
    }
