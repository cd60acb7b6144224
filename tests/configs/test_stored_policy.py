"""Settings in a run or a checkpoint are data. Each test that tries to run code would only create a directory."""

from pathlib import Path

import msgspec
import pytest

from wandersplat.configs.resolution import BaseValues, resolve_config
from wandersplat.configs.run_config import restore_policy_factory
from wandersplat.configs.schema import PolicyConfig
from wandersplat.configs.stored_policy import StoredPolicy
from wandersplat.runs.header import PolicyIdentity
from wandersplat.sim.config import PRESETS
from wandersplat.utils.errors import InputError

TARGET = "types.SimpleNamespace"
MARKER = Path("marker")
MARKER_SPEC = "{_target_: os.makedirs, name: marker}"


@pytest.fixture(autouse=True)
def _check_that_no_marker_is_created(project_directory, monkeypatch):
    monkeypatch.setenv("MARKER_VARIABLE", "from the environment")
    yield
    assert not (project_directory / MARKER).exists()


def create_identity(policy_name="mine", **settings):
    settings = {"_target_": TARGET, **settings}
    return PolicyIdentity(policy=policy_name, policy_settings=settings, policy_files={}, policy_tag=None)


def compute_identity(*overrides):
    identity = resolve_config(PolicyConfig, ["policy=mine", *overrides]).policy.compute_identity()
    return msgspec.json.decode(msgspec.json.encode(identity), type=PolicyIdentity)


def restore_for_rerun(identity, *overrides):
    stored = StoredPolicy(identity=identity, source_path=Path("run"), accepts_overrides=True)
    return resolve_config(PolicyConfig, overrides, base=BaseValues(policy=stored)).policy


def restore_for_checkpoint(identity, **options):
    return restore_policy_factory(identity, Path("model.zip"), **options)


@pytest.mark.parametrize("restore", [restore_for_rerun, restore_for_checkpoint])
@pytest.mark.parametrize(
    "settings",
    [
        {"gain": "${oc.env:MARKER_VARIABLE}"},
        {"gain": "${ oc.env:MARKER_VARIABLE}"},
        {"gain": "${\toc.env :MARKER_VARIABLE}"},
        {"gain": r"\${oc.env:MARKER_VARIABLE}"},
        {"gain": r"\\${oc.env:MARKER_VARIABLE}"},
        {"gain": "${${policy.name}:MARKER_VARIABLE}", "name": "oc.env"},
        {"gain": f"${{ oc.create:{MARKER_SPEC}}}"},
        {"gain": [[{"a": "${hydra:runtime.cwd}"}]]},
        {"gain": "${policy.login}"},
        {"${oc.env:MARKER_VARIABLE}": 1},
        {"_target_": "os.makedirs", "name": "marker"},
        {"gain": [{"_target_": "os.makedirs", "name": "marker"}]},
        {"_args_": ["marker"]},
        {"_partial_": True},
        {"_recursive_": False},
    ],
)
def test_stored_interpolation_or_code_is_rejected(write_policy_yaml, restore, settings):
    write_policy_yaml(f"_target_: {TARGET}\ngain: 1\nlogin: ${{oc.env:MARKER_VARIABLE}}")
    with pytest.raises(InputError, match="the stored setting policy") as raised:
        restore(create_identity(**settings))()
    assert "from the environment" not in str(raised.value)


@pytest.mark.parametrize(
    ("local_text", "stored_settings"),
    [
        ("name: types.SimpleNamespace\nb: {_target_: '${policy.name}'}", {"name": "os.getcwd"}),
        ("name: '{}'\nb: ${oc.create:${policy.name}}", {"name": MARKER_SPEC}),
        ("name: UNSET_VARIABLE\nb: ${oc.env:${policy.name},a}", {"name": "MARKER_VARIABLE"}),
        (
            "b: {_target_: hydra.utils.get_class, path: pathlib.Path}",
            {"b": {"_target_": "hydra.utils.get_class", "path": "string.Template"}},
        ),
    ],
)
def test_stored_value_cannot_select_code_through_the_local_yaml(write_policy_yaml, local_text, stored_settings):
    write_policy_yaml(f"_target_: {TARGET}\n{local_text}")
    identity = compute_identity()
    restore_for_checkpoint(identity)()
    identity.policy_settings.update(stored_settings)
    with pytest.raises(InputError, match=r"policy\.b"):
        restore_for_checkpoint(identity)()


def test_stored_values_that_concatenate_to_an_interpolation_stay_text(write_policy_yaml):
    write_policy_yaml(f"_target_: {TARGET}\na: x\nb: y\nc: ${{policy.a}}${{policy.b}}")
    identity = create_identity(a="$", b="{oc.env:MARKER_VARIABLE}", c="${policy.a}${policy.b}")
    assert restore_for_checkpoint(identity)().c == "${oc.env:MARKER_VARIABLE}"


def test_stored_tag_is_not_interpolated(write_policy_yaml):
    write_policy_yaml(f"_target_: {TARGET}")
    identity = msgspec.structs.replace(create_identity(), policy_tag="${ oc.env:MARKER_VARIABLE}")
    assert restore_for_rerun(identity).tag == identity.policy_tag


@pytest.mark.parametrize("name", ["../../../other", "/other", "${oc.env:MARKER_VARIABLE}", "mine policy.gain=2"])
def test_stored_policy_name_is_not_a_path(write_policy_yaml, write_files, name):
    write_policy_yaml(f"_target_: {TARGET}\ngain: 1")
    write_files({"other.yaml": MARKER_SPEC})
    with pytest.raises(InputError, match="Unknown policy"):
        restore_for_checkpoint(create_identity(name))()


def test_deeply_nested_stored_settings_are_rejected(write_policy_yaml):
    write_policy_yaml(f"_target_: {TARGET}")
    value = []
    for _ in range(900):
        value = [value]
    with pytest.raises(InputError, match="levels deep"):
        restore_for_checkpoint(create_identity(gain=value))


def test_stored_settings_round_trip_with_local_interpolations_and_credentials(write_policy_yaml):
    write_policy_yaml(
        f"_target_: {TARGET}\ndevice: ${{env.device}}\nseed: ${{seed}}\ndt: ${{env.dt}}\nstop_token: A\nfar: 1.0\n"
        "labels: {1: a, 2: b}\nremoved: 1\nheaders: {Authorization: abc}\nurl: ws://me:abc@127.0.0.1\n"
    )
    changes = ["policy.stop_token=B", "policy.far=inf", "~policy.removed", "+policy.added=[1]", "seed=3", "env.dt=0.2"]
    identity = compute_identity(*changes)
    factory = restore_for_checkpoint(identity, simulation=PRESETS["gn_bench"], seed=3, device="cpu")
    assert factory.settings == resolve_config(PolicyConfig, ["policy=mine", *changes, "env.device=cpu"]).policy.settings
    assert factory.find_differences(identity) == []


def test_override_replaces_a_stored_value_and_a_new_policy_replaces_all(write_policy_yaml):
    write_policy_yaml(f"_target_: {TARGET}\narm: {{gain: 1, size: 1}}")
    identity = compute_identity("policy.arm.gain=${seed}", "policy.arm.size=2", "+policy.added=1", "policy_tag=v1")
    factory = restore_for_rerun(identity, "policy.arm.gain=3", "policy.added=2")
    assert factory.settings == {"_target_": TARGET, "arm": {"gain": 3, "size": 2}, "added": 2}
    assert factory.tag == "v1"
    factory = restore_for_rerun(identity, "policy=mine")
    assert factory.settings == {"_target_": TARGET, "arm": {"gain": 1, "size": 1}}
    assert factory.tag is None


def test_setting_that_version_0_2_0_hid_is_never_substituted_silently(write_policy_yaml, caplog):
    write_policy_yaml(f"_target_: {TARGET}\nstop_token: A\nhf_token: abc\napi_key: null")
    identity = create_identity(stop_token="(hidden)", hf_token="(hidden)", api_key="(hidden)")
    with pytest.raises(InputError, match=r"add policy\.stop_token=VALUE"):
        restore_for_rerun(identity)
    assert restore_for_rerun(identity, "policy.stop_token=B").settings["stop_token"] == "B"
    assert vars(restore_for_checkpoint(identity)()) == {"stop_token": "A", "hf_token": "abc", "api_key": None}
    assert "policy.stop_token" in caplog.text


def test_changed_environment_variable_is_not_substituted(write_policy_yaml, monkeypatch):
    write_policy_yaml(f"_target_: {TARGET}\nmode: ${{oc.env:MARKER_VARIABLE}}\nclient: ${{oc.env:MY_API_KEY}}")
    monkeypatch.setenv("MY_API_KEY", "made-up-1")
    identity = compute_identity()
    monkeypatch.setenv("MY_API_KEY", "made-up-2")
    assert restore_for_rerun(identity).settings["mode"] == "from the environment"
    monkeypatch.setenv("MARKER_VARIABLE", "changed")
    with pytest.raises(InputError, match=r"policy\.mode reads an environment variable"):
        restore_for_rerun(identity)


def test_hidden_value_under_an_ambiguous_key_is_not_substituted(write_policy_yaml):
    write_policy_yaml(f"_target_: {TARGET}\nturn_token: x7Kq-93m")
    assert restore_for_rerun(compute_identity()).settings["turn_token"] == "x7Kq-93m"
    with pytest.raises(InputError, match=r"policy\.turn_token is hidden"):
        restore_for_rerun(compute_identity("policy.turn_token=x7Kq-93n"))


def test_stored_address_does_not_receive_local_credentials(write_policy_yaml):
    write_policy_yaml(f"_target_: {TARGET}\nurl: ws://127.0.0.1:1\napi_key: abc")
    with pytest.raises(InputError, match=r"policy\.url"):
        restore_for_rerun(create_identity(url="ws://127.0.0.1:2", api_key="(hidden)"))

    identity = resolve_config(PolicyConfig, ["policy=remote"]).policy.compute_identity()
    identity.policy_settings["port"] = 2
    assert restore_for_rerun(identity).settings["port"] == 8000


def test_oracle_of_version_0_2_0_keeps_its_stop_distance():
    factory = resolve_config(PolicyConfig, ["policy=oracle"]).policy
    stored = factory.compute_identity()
    assert factory.restore_stored_defaults(stored).settings == factory.settings
    del stored.policy_settings["stop_distance_m"]
    assert "stop_distance_m" in factory.find_differences(stored)[0]
    for restored in (factory.restore_stored_defaults(stored), restore_for_rerun(stored)):
        assert restored.settings["stop_distance_m"] == 0
        assert restored.find_differences(stored) == []

    changed = resolve_config(PolicyConfig, ["policy=oracle", "policy.stop_distance_m=0.3"]).policy
    assert changed.restore_stored_defaults(stored).find_differences(stored)


@pytest.mark.parametrize("restore", [restore_for_rerun, restore_for_checkpoint])
@pytest.mark.parametrize("settings", [{"trust_remote_code": True}, {"weights_only": False}, {"allow_pickle": True}])
def test_stored_settings_cannot_make_a_loader_trust_its_files(write_policy_yaml, restore, settings):
    write_policy_yaml(f"_target_: {TARGET}")
    with pytest.raises(InputError, match="selects other classes or code"):
        restore(create_identity(**settings))
