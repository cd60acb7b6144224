"""The implementation of `view`."""

import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wandersplat.api import viewer_policies
from wandersplat.api.reports import ViewerContent, load_viewer_content, validate_device
from wandersplat.api.runs import load_run
from wandersplat.api.scenes import get_dataset_class
from wandersplat.cli.scenes import load_scene_argument
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import ReportConfig, ViewerConfig, ViewerPolicyConfig
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.datasets.scene_paths import expand_path
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.utils.errors import InputError
from wandersplat.viewer.app import Viewer
from wandersplat.viewer.server import resolve_bind_address
from wandersplat.viewer.session import ViewerSession


def run_view_command(
    path: Path,
    options: AlignmentOptions,
    overrides: Sequence[str],
    *,
    host: str,
    port: int,
    browser: bool,
    output_path: Path | None,
    labels_path: Path | None = None,
    objects_path: Path | None = None,
) -> None:
    """Serve the viewer until it is interrupted.

    Args:
        path: A scene or a run directory.
        options: The alignment flags, which apply only to a scan.
        overrides: The KEY=VALUE arguments.
        host: The address to bind.
        port: The first port to try. 0 selects a free one.
        browser: Whether to open the page in a browser.
        output_path: The file for the episodes that the user saves.
        labels_path: The file of `--labels`.
        objects_path: The file of `--objects`.

    Raises:
        InputError: If the data is invalid, or a key or flag is invalid or does not apply to it.
    """
    resolve_bind_address(host)  # An invalid host should fail before a large scene is loaded.
    if output_path and output_path.suffix.lower() != ".json":
        raise InputError(f"--out is {output_path}, expected a .json file.")
    run_seed = None
    if RunDirectory(path).read_header() is not None:
        options.validate_unused(path)
        if labels_path or objects_path:
            raise InputError(f"{path} is a run, which has its own objects. Remove --labels and --objects.")
        resolved = resolve_config(ReportConfig, overrides)
        device = resolved.config.device
        validate_device(device)
        run = load_run(path)
        run_seed = run.header.seed
        content = load_viewer_content(run, resolved.dataset_keys)
        policy_loaders = viewer_policies.create_run_policy_loaders(run, content.simulation)
    else:
        config_class = ViewerPolicyConfig if viewer_policies.find_selected_policy(overrides) else ViewerConfig
        scene, config = load_scene_argument(
            path, options, config_class, overrides, labels_path=labels_path, objects_path=objects_path
        )
        device = config.device
        content = ViewerContent(scene=scene, simulation=config.simulation, replay_loaders={})
        policy_loaders = viewer_policies.create_scene_policy_loaders(overrides, get_dataset_class(scene).preset)

    session = ViewerSession(
        content.scene,
        content.simulation,
        device=device,
        replay_loaders=content.replay_loaders,
        policy_loaders=policy_loaders,
        episodes_path=expand_path(output_path) if output_path else None,
        run_seed=run_seed,
    )
    viewer = Viewer(session, host=host, port=port)
    with suppress(KeyboardInterrupt):
        print(f"{viewer.server.url} serves the viewer. Press Ctrl-C to exit.", flush=True)
        if browser:
            webbrowser.open(viewer.server.url)
        viewer.run_event_loop()
