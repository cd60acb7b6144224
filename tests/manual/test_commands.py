"""The commands of each page run in order, in a directory that holds the files that they name."""

import re
import shlex
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from datasets.habitat.habitat_fixtures import create_episode as create_habitat_episode
from datasets.habitat.habitat_fixtures import write_dataset as write_habitat_dataset
from end_to_end.tools import add_policy
from render.test_calibration import ROS_TEXT
from scans.room_fixtures import sample_box
from scans.scan_fixtures import concatenate_splats

from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.splats import save_ply

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# Arguments that shorten each command that matches the pattern.
REDUCING_ARGUMENTS = {
    r"^(benchmark|evaluate)": "env.max_steps=8",
    r"^robustness": "env.max_steps=8 env.width=16 env.height=16 runner.in_process=true --perturbations all",
    r"^evaluate": "--end-idx 2",
    r"^benchmark policy=oracle .* output.dir=run$": "env.width=32 env.height=32 dataset.end_idx=1",
    r"^(train|curriculum)": "env.width=16 env.height=16 train.ppo.n_steps=8 train.ppo.batch_size=64",
    r"^train": "train.n_timesteps=64",
    r"^curriculum": "--per-scene-timesteps 64",
    r"^imitate": "--flats 1 --num-envs 2 --rounds 1",
    r"^view": "--no-browser --port 0",
    r"^download": "--test-share 0.5",  # The stand-in Hub has two such scenes, and one must remain for testing.
}
SETUP_COMMANDS = {
    "README": ["serve policy=random --port 8000"],
    "runs": [f"benchmark policy=random scene_id=ID seed={seed} output.dir={name}" for seed, name in enumerate("ABCD")],
}
NEEDS_WEIGHTS_PATTERN = r"citywalker|--model-path|policy vlm"  # Only the config of these commands is checked.


def get_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def get_commands(page):
    lines = "".join(get_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line.partition("#")[0].removeprefix("wandersplat ") for line in lines if line.startswith("wandersplat ")]


@pytest.fixture
def example_files(tmp_path, data_directory, gn_data, wandersplat, hub, monkeypatch):
    monkeypatch.delenv("WANDERLAND_DATA", raising=False)
    for name in ("scene.usdz", "episodes.json"):
        shutil.copy(data_directory / "flat_1" / name, tmp_path)
        hub.files.update({path: (tmp_path / name).read_bytes() for path in hub.files if path.endswith(name)})
    shutil.copytree(data_directory / "flat_1", tmp_path / "data/wanderland/ID")
    splats = generate("flat", num_gaussians=60_000, size_m=(9, 8), sh_degree=0).splats
    save_ply(tmp_path / "scan.ply", rotate_splats(splats, wanderland.WORLD_TO_DATASET[:3, :3]))
    (tmp_path / "configs/robot/calibration").mkdir(parents=True)
    (tmp_path / "configs/robot/calibration/front.yaml").write_text(ROS_TEXT)
    (tmp_path / "configs/robot/rover.yaml").write_text(*get_code_blocks("sensors", "yaml"))
    for name, text in zip(("calibration/scout", "scout"), get_code_blocks("robots", "yaml"), strict=True):
        (tmp_path / f"configs/robot/{name}.yaml").write_text(text)
    write_habitat_dataset(tmp_path, [create_habitat_episode()])
    (tmp_path / "goal_follower.py").write_text(*get_code_blocks("habitat", "python"))
    save_ply(tmp_path / "parcel.ply", concatenate_splats(*sample_box(np.random.default_rng(0), (0, 0), (1, 1, 1), 200)))
    (tmp_path / "objects.json").write_text(get_code_blocks("tasks", "json")[0])
    add_policy(tmp_path, "wary", *get_code_blocks("policies", "python"), *get_code_blocks("policies", "yaml"))
    add_policy(tmp_path, "clearance", "", *get_code_blocks("extending", "yaml"))


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", [page for page in PAGES if get_commands(page)])
def test_the_commands_of_a_page_run(page, wandersplat, background, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = str(listener.getsockname()[1])
    if page == "learning":
        (tmp_path / "scenes.txt").write_text("ID\n")
    for command in [*SETUP_COMMANDS.get(page, []), *get_commands(page)]:
        if "TIMESTAMP" in command:
            command = command.replace("straight_TIMESTAMP", next(tmp_path.glob("D/straight_*")).name)
        additions = [text for pattern, text in REDUCING_ARGUMENTS.items() if re.match(pattern, command)]
        arguments = shlex.split(" ".join([command.replace("8000", free_port), *additions]))
        if re.search(NEEDS_WEIGHTS_PATTERN, command):
            error = wandersplat(*arguments, code=2).stderr
            assert "is not installed" in error or "prompts.py: no such file" in error, error
        elif arguments[0] in ("serve", "view"):
            server = background(*arguments)
            assert any("://127.0.0.1:" in line for line in server.stdout), server.stderr.read()
        else:
            wandersplat(*arguments)
