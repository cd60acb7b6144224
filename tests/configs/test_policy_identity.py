import importlib
import os
import pickle
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from wandersplat.configs import policy_sources
from wandersplat.configs.file_tracking import read_file_log
from wandersplat.configs.identity_comparison import find_metadata_differences
from wandersplat.configs.policy_factory import PolicyFactory
from wandersplat.runs.header import PolicyIdentity
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_file_digest

LOG_DIRECTORY = Path("run/policy_files")
POLICY_SOURCE = """
import importlib, os, sys
from pathlib import Path

class Policy:
    def __init__(self, **settings):
        self.settings = settings
        {constructor}

    def act(self):
        {act}
"""


def create_factory(target="mine.Policy", written=None, **settings):
    settings = {"_target_": target, **settings}
    return PolicyFactory(
        name="mine", path=Path("mine.yaml"), settings=settings, written_settings=settings | (written or {})
    )


def format_source(constructor="pass", act="pass"):
    return POLICY_SOURCE.format(constructor=constructor, act=act)


def run_policy(factory):
    """Do what the coordinator and a worker do in a run, and return the stored identity."""
    identity = factory.compute_identity()
    worker_factory = pickle.loads(pickle.dumps(factory))
    importlib.invalidate_caches()
    policy = worker_factory()
    worker_factory.start_file_log(LOG_DIRECTORY)
    policy.act()
    return msgspec.json.decode(msgspec.json.encode(identity), type=PolicyIdentity)


def append_comment(path):
    with Path(path).open("a") as file:
        file.write("\n# edited\n")


@pytest.mark.parametrize("key", ["stop_token", "eos_token", "max_token", "image_key", "output_scale", "log_std"])
def test_changed_setting_is_a_difference(key):
    stored = create_factory(**{key: "a"}).compute_identity()
    assert key in create_factory(**{key: "b"}).find_differences(stored)[0]

    written = {key: "${oc.env:VALUE}"}
    stored = create_factory(written=written, **{key: "a"}).compute_identity()
    assert create_factory(written=written, **{key: "a"}).find_differences(stored) == []
    assert key in create_factory(written=written, **{key: "b"}).find_differences(stored)[0]


def test_random_looking_value_under_an_ambiguous_key_is_hidden_and_counts():
    stored = create_factory(turn_token="x7Kq-93m").compute_identity()
    assert "x7Kq" not in str(stored)
    assert create_factory(turn_token="x7Kq-93m").find_differences(stored) == []
    for value in ("x7Kq-93n", "LEFT"):
        assert "turn_token" in create_factory(turn_token=value).find_differences(stored)[0]

    stored = create_factory(heads=[{"turn_tokens": ["x7Kq-93m"]}]).compute_identity()
    assert create_factory(heads=[{"turn_tokens": ["x7Kq-93n"]}]).find_differences(stored)


def test_code_and_weights_of_a_nested_policy_count(write_files):
    base_factory = create_factory("base.Policy", weights="w.dat")
    base_source = format_source("import helper", "Path('lazy.txt').read_text()")
    write_files({"base.py": base_source, "helper.py": "", "w.dat": "", "lazy.txt": ""})
    factory = create_factory("mine.build_base")
    write_files({"mine.py": f"import pickle\nbuild_base = lambda: pickle.loads({pickle.dumps(base_factory)!r})()"})
    stored = run_policy(factory)
    assert factory.find_differences(stored, LOG_DIRECTORY) == []
    for path in ("base.py", "helper.py", "w.dat", "lazy.txt"):
        append_comment(path)
    assert len(factory.find_differences(stored, LOG_DIRECTORY)) == 4


def test_removed_and_null_settings_differ():
    assert create_factory().find_differences(create_factory(limit=None).compute_identity())
    assert create_factory(limit=None).find_differences(create_factory().compute_identity())


PACKAGE_FILES = {
    "agents/__init__.py": "from . import version",
    "agents/version.py": "",
    "agents/nav/policy.py": "import helpers.geometry\nfrom ..common import gain\ndef act():\n    import lazy_module",
    "agents/common.py": "import importlib\ngain = importlib.import_module('plugin')",
    "helpers/geometry.py": "import numpy, json\nif __name__ == '__main__':\n    import training",
    "lazy_module.py": "import agents.nav.policy",
    "plugin.py": "this is not Python",
}
UNRELATED_FILES = {"training.py": "", "agents/plots.py": "", "helpers/other.py": "", "notes.txt": "", "other.pt": ""}


@pytest.mark.parametrize("root", [".", "src", "../elsewhere"])
def test_transitive_imports_count_and_unrelated_files_do_not(root, write_files):
    write_files({f"{root}/{name}": text for name, text in (PACKAGE_FILES | UNRELATED_FILES).items()})
    sys.path.append(str(Path(root).resolve()))
    factory = create_factory("agents.nav.policy.Policy")
    stored = factory.compute_identity()
    assert "agents" not in sys.modules
    for name in UNRELATED_FILES:
        append_comment(f"{root}/{name}")
    assert factory.find_differences(stored) == []
    for name in PACKAGE_FILES:
        stored = factory.compute_identity()
        append_comment(f"{root}/{name}")
        assert factory.find_differences(stored) == [f"the policy's source {name} has changed"]


def test_package_of_an_editable_finder_counts(write_files, monkeypatch):
    write_files({"../checkout/lib/__init__.py": "from .core import Policy", "../checkout/lib/core.py": ""})

    class EditableFinder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            location = Path("../checkout/lib/__init__.py").resolve()
            return importlib.util.spec_from_file_location(name, location) if name == "installed" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder])
    factory = create_factory("installed.Policy")
    stored = factory.compute_identity()
    append_comment("../checkout/lib/core.py")
    assert factory.find_differences(stored) == ["the policy's source installed/core.py has changed"]


def test_installed_target_and_locally_built_dependency_count(write_files, monkeypatch):
    names = ("installed/__init__.py", "installed/core.py", "local_library.py", "third_party.py")
    write_files({f"../site/{name}": "" for name in names} | {"mine.py": "import local_library, third_party"})
    metadata = {"direct_url.json": "{}", "RECORD": "local_library.py,,"}
    write_files({f"../site/local_library-1.dist-info/{name}": text for name, text in metadata.items()})
    site_directory = Path("../site").resolve()
    sys.path.append(str(site_directory))
    monkeypatch.setattr(policy_sources, "_list_site_directories", lambda: (site_directory,))
    list_packages = policy_sources._list_locally_built_packages.__wrapped__
    monkeypatch.setattr(policy_sources, "_list_locally_built_packages", list_packages)
    factory = create_factory(model={"_target_": "installed.Model"})
    stored = factory.compute_identity()
    for name in names[1:]:
        append_comment(site_directory / name)
    assert factory.find_differences(stored) == [
        "the policy's package installed has changed",
        "the policy's package local_library has changed",
    ]


@pytest.mark.parametrize(
    ("settings", "constructor", "act", "path"),
    [
        ({"checkpoint": "w.dat"}, "pass", "pass", "w.dat"),
        ({"save_path": "w.pt"}, "pass", "pass", "w.pt"),
        ({"cache_dir": "model"}, "pass", "pass", "model/shard/w.safetensors"),
        ({"models": [{"path": "model"}]}, "pass", "pass", "model/config.yaml"),
        ({"output_file": "w.txt"}, "open(settings['output_file']).close()", "pass", "w.txt"),
        ({"log_dir": "model"}, "pass", "Path('model/w.json').read_text()", "model/w.json"),
        ({"model": "model"}, "Path('model/w.txt').read_text()", "Path('model/log').touch()", "model/w.txt"),
        ({"root": "."}, "Path('w.txt').read_text()", "pass", "w.txt"),
        ({}, "(Path(__file__).parent / 'w.txt').read_text()", "pass", "w.txt"),
        ({}, "open('w.npy', 'r+b').close()", "pass", "w.npy"),
        ({}, "pass", "Path('../w.txt').read_text()", "../w.txt"),
        ({}, "self.path = Path('model') / 'w.safetensors'", "pass", "model/w.safetensors"),
        ({}, "sys.path.append('lib'); importlib.import_module('dyn' + 'amic')", "pass", "lib/dynamic.py"),
    ],
)
def test_changed_input_is_a_difference(write_files, settings, constructor, act, path):
    write_files({"mine.py": format_source(constructor, act), path: ""})
    factory = create_factory(**settings)
    stored = run_policy(factory)
    assert factory.find_differences(stored, LOG_DIRECTORY) == []
    append_comment(path)
    assert factory.find_differences(stored, LOG_DIRECTORY)
    Path(path).unlink()
    assert factory.find_differences(stored, LOG_DIRECTORY)


@pytest.mark.parametrize(
    ("settings", "constructor"),
    [({"save_path": "model/2.pt"}, "pass"), ({"model": "model"}, "pass"), ({}, "list(Path('model').glob('*'))")],
)
def test_new_weights_are_a_difference(write_files, settings, constructor):
    write_files({"mine.py": format_source(constructor), "model/1.pt": ""})
    factory = create_factory(**settings)
    stored = run_policy(factory)
    write_files({"model/2.pt": ""})
    assert "2.pt" in factory.find_differences(stored, LOG_DIRECTORY)[0]


@pytest.mark.parametrize("exists_before", [False, True])
@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"log_file": "out/a.log"}, "out/a.log"),
        ({"trace": "out/a.txt"}, "out/a.txt"),
        ({"save_path": "out/a.pt"}, "out/a.pt"),
        ({"frames": "out"}, "out/a.png"),
        ({"frames": "out"}, "out/a.npy"),
        ({}, "out/count"),
    ],
)
def test_file_that_the_policy_writes_is_no_difference(write_files, settings, path, exists_before):
    read_statement = f"os.path.exists({path!r}) and Path({path!r}).read_text()"
    write_statement = f"with open({path!r}, 'a') as file: file.write('x')"
    write_files({"mine.py": format_source(read_statement, write_statement), "out/w.pt": ""})
    if exists_before:
        write_files({path: ""})
    factory = create_factory(**settings)
    stored = run_policy(factory)
    assert factory.find_differences(stored, LOG_DIRECTORY) == []
    run_policy(factory)
    assert factory.find_differences(stored, LOG_DIRECTORY) == []


def test_file_that_other_code_reads_is_no_difference(write_files):
    write_files({"mine.py": format_source("import helper"), "helper.py": "", "scene.txt": ""})
    factory = create_factory()
    stored = run_policy(factory)
    Path("scene.txt").read_text()
    write_files({"scene.txt": "changed", "unrelated.pt": ""})
    assert factory.find_differences(stored, LOG_DIRECTORY) == []


def test_moved_project_is_no_difference_and_its_weights_still_count(write_files, project_directory):
    def create_project_factory():
        settings = {"first": str(Path("1.pt").absolute()), "second": str(Path("2.pt").absolute())}
        return create_factory(written={"second": "${hydra:runtime.cwd}/2.pt"}, **settings)

    source = format_source("Path(__file__).with_name('3.txt').read_text()")
    write_files({"mine.py": source, "1.pt": "", "2.pt": "", "3.txt": ""})
    stored = run_policy(create_project_factory())
    assert str(project_directory) not in next(LOG_DIRECTORY.iterdir()).read_text(encoding="utf-8")
    os.chdir(shutil.copytree(project_directory, project_directory.parent / "a/b"))
    assert create_project_factory().find_differences(stored, LOG_DIRECTORY) == []
    append_comment("3.txt")
    assert "3.txt" in create_project_factory().find_differences(stored, LOG_DIRECTORY)[0]


def test_checkpoint_identity_holds_opened_and_written_files(write_files):
    source = format_source("Path('w.txt').read_text()", "open(self.settings['trace'], 'a').close()")
    write_files({"mine.py": source, "w.txt": ""})
    factory = create_factory(trace="trace.txt")
    policy = factory()
    stored = factory.add_opened_files(factory.compute_identity())
    policy.act()
    stored = factory.add_opened_files(stored)
    append_comment("trace.txt")
    assert create_factory(trace="trace.txt").find_differences(stored) == []
    append_comment("w.txt")
    assert "w.txt" in create_factory(trace="trace.txt").find_differences(stored)[0]


def test_identity_and_file_log_do_not_depend_on_credentials(write_files, monkeypatch):
    source = format_source("[Path(name).read_text() for name in ('.env', 'token.txt', settings['api_key_file'])]")
    write_files({"mine.py": source})
    identities = []
    for secret in ("first-secret-1", "second-secret-2"):
        write_files(dict.fromkeys((".env", "token.txt", "k.txt"), secret))
        monkeypatch.setenv("OPENAI_API_KEY", f"{secret}-env")
        written = {"client": "${oc.env:OPENAI_API_KEY}", "url": "${oc.env:URL}", "header": "key ${policy.hf_token}"}
        settings = {"client": f"{secret}-env", "url": f"ws://me:{secret}-url@host", "header": f"key {secret}"}
        identity = run_policy(create_factory(written=written, hf_token=secret, api_key_file="k.txt", **settings))
        identities.append(identity)
    assert identities[0] == identities[1]
    assert read_file_log(LOG_DIRECTORY) == []


def test_build_error_holds_no_credential(write_files):
    write_files({"mine.py": format_source("raise ValueError('rejected ' + settings['accessToken'])")})
    with pytest.raises(InputError, match=r"rejected \(hidden\)") as raised:
        create_factory(accessToken="made-up")()
    assert raised.value.__cause__ is None


@pytest.mark.parametrize("text", ["${oc.env:HOME}", r"a\${oc.env:HOME}", r"a\\${oc.env:HOME}"])
def test_resolved_value_is_not_resolved_again(text):
    policy = create_factory("types.SimpleNamespace", text=text, nested={"texts": [text]})()
    assert policy.text == text
    assert policy.nested.texts[0] == text


def test_identity_of_version_0_2_0_matches_until_its_files_change(write_files):
    write_files(
        {"mine.py": "import helper", "helper.py": "", "w.pt": "", "saved.pt": "", "model/a/b": "", "model/c": ""}
    )
    shared = {"weights": "w.pt", "save_path": "saved.pt", "model": "model", "secret_key": "leaked"}
    stored = PolicyIdentity(
        policy="mine",
        policy_settings={"_target_": "mine.Policy", "stop_token": "(hidden)", "seed": "${seed}", **shared},
        policy_files={
            "mine.py": compute_file_digest(Path("mine.py")),
            "weights": compute_file_digest(Path("w.pt")),
            "model": compute_file_digest(Path("model")),
            "seed resolved": "5feceb66",
        },
        policy_tag=None,
    )
    factory = create_factory(written={"seed": "${seed}"}, stop_token="END", seed=0, **shared)
    assert factory.find_differences(stored) == []
    for path in ("mine.py", "w.pt", "model/c"):
        append_comment(path)
    assert len(factory.find_differences(stored)) == 3


def test_key_that_a_packaged_yaml_gained_is_a_difference_only_if_it_is_overridden():
    target = "wandersplat.policies.baselines.StraightPolicy"
    stored = create_factory(target, vx_max=1.0).compute_identity()
    assert create_factory(target, vx_max=1.0, yaw_rate_max=1.5).find_differences(stored) == []
    assert "yaw_rate_max" in create_factory(target, vx_max=1.0, yaw_rate_max=2.0).find_differences(stored)[0]


def test_handshake_of_version_0_2_0_matches_after_a_rename_and_redaction():
    stored = {
        "wandersplat": {"protocol": 1},
        "policy": "mine",
        "policy_settings": {"_target_": "wandersplat.policies.pilot.PilotPolicy", "openai_key": "leaked"},
        "policy_files": {},
        "policy_tag": None,
        "policy_identity": {"step": 1, "accessToken": "leaked"},
    }
    identity = create_factory("wandersplat.policies.recurrent.PilotPolicy", openai_key="rotated").compute_identity()
    current = {"wandersplat": {"protocol": 1}, **msgspec.to_builtins(identity)}
    assert find_metadata_differences(stored, current | {"policy_identity": {"step": 1, "accessToken": "other"}}) == []
    differences = find_metadata_differences(stored, current | {"policy_identity": {"step": 2}})
    assert len(differences) == 1
    assert "policy_identity.step" in differences[0]


def test_run_directory_below_a_model_directory_does_not_count(write_files):
    write_files({"model/config.json": "", "model/head/run.json": ""})
    factory = create_factory(model="model")
    stored = factory.compute_identity()
    write_files({f"model/eval/{name}": "" for name in ("run.json", "policy.json", "records/a/0.jsonl")})
    assert factory.find_differences(stored) == []
    append_comment("model/head/run.json")
    assert factory.find_differences(stored) == ["the policy's directory model has changed"]


def test_files_that_are_read_after_the_log_has_stopped_do_not_count(write_files):
    write_files({"mine.py": format_source(act="Path('later.txt').read_text()"), "later.txt": ""})
    factory = create_factory()
    policy = factory()
    factory.start_file_log(LOG_DIRECTORY)
    factory.stop_file_log()
    policy.act()
    assert "later.txt" not in {access.path for access in read_file_log(LOG_DIRECTORY)}
