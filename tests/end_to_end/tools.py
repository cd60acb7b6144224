import json
import time

SMALL_IMAGES = "env.width=64", "env.height=36"


def add_policy(directory, name, source, yaml_text=""):
    """Write the module `name` and its policy YAML, whose default target is the module's `Policy`."""
    (directory / f"{name}.py").write_text(source)
    config_directory = directory / "configs/benchmark/policy"
    config_directory.mkdir(parents=True, exist_ok=True)
    (config_directory / f"{name}.yaml").write_text(yaml_text or f"_target_: {name}.Policy")


def read_records(run_path):
    """Return the text of each stored episode, by `SCENE/EPISODE`."""
    return {f"{path.parent.name}/{path.stem}": path.read_text() for path in run_path.glob("records/*/[!.]*.jsonl")}


def read_summaries(run_path):
    """Return the parsed first line of each stored episode, by `SCENE/EPISODE`."""
    return {name: json.loads(text.splitlines()[0]) for name, text in read_records(run_path).items()}


def wait_until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)
