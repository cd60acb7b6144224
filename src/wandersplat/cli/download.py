"""`wandersplat download`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.datasets.wanderland.download import HubClient
    from wandersplat.datasets.wanderland.download_ledger import DownloadLedger, RemoteFile

app = typer.Typer()


@app.command()
def download(
    extra_scene_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)] = None,
    scenes: Annotated[list[str] | None, typer.Option(help="Scene ids, separated by spaces or commas.")] = None,
    scene_list: Annotated[Path | None, typer.Option(help="A file with one scene id per line.")] = None,
    quality_tier: Annotated[str | None, typer.Option(help="showcase, evaluation_ready or training_ready.")] = None,
    release_version: Annotated[str | None, typer.Option(help="v1 or v2. Only v1 has navigation files.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Keep only the first N scenes of the selection.")] = None,
    all_scenes: Annotated[bool, typer.Option("--all", help="Select every scene.")] = False,
    modality: Literal["navigation", "3d", "nvs", "full"] = "navigation",
    output: Annotated[Path | None, typer.Option(help="[default: $WANDERLAND_DATA, or data/wanderland]")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the selection without downloading it.")] = False,
    write_list: Annotated[Path | None, typer.Option(help="Save the selection as a scene list.")] = None,
    test_fraction: Annotated[
        float | None,
        typer.Option("--test-share", min=0, max=1, help="Also write .train and .test lists, with this test fraction."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the train and test split. [default: 0]")] = None,
) -> None:
    """Download Wanderland scenes from the Hugging Face Hub. Running it again resumes, and keeps your edits."""
    from wandersplat.datasets.scene_paths import expand_path
    from wandersplat.datasets.selection import read_scene_list, write_scene_lists
    from wandersplat.datasets.wanderland.download import MODALITIES, HubClient, select_manifest_entries
    from wandersplat.datasets.wanderland.download_ledger import DownloadLedger
    from wandersplat.datasets.wanderland.paths import get_data_directory

    id_arguments = [*(scenes or []), *(extra_scene_ids or [])]
    scene_ids = " ".join(id_arguments).replace(",", " ").split()
    if scene_list:
        scene_ids += read_scene_list(scene_list)
    if not (scene_ids or quality_tier or release_version or count or all_scenes):
        raise InputError("No scene is selected. Use --scenes, --scene-list, --quality-tier, --count or --all.")
    if test_fraction is not None and not write_list:
        raise InputError("--test-share has no effect without --write-list. Add --write-list FILE.")
    if seed is not None and test_fraction is None:
        raise InputError("--seed has no effect without --test-share. Add --test-share FRACTION, or remove --seed.")

    client = HubClient()
    entries = select_manifest_entries(
        client.fetch_manifest(), scene_ids=scene_ids, quality_tier=quality_tier, release_version=release_version
    )
    files_by_scene, omitted_ids = client.list_files(entries, MODALITIES[modality], count)
    for scene_id in omitted_ids:
        print(f"{scene_id} has no {modality} files, and is omitted")
    if not files_by_scene:
        raise InputError(f"No selected scene has {modality} files. Select other scenes, or change --modality.")
    if dry_run:
        for scene_id, files in files_by_scene.items():
            print(f"{scene_id}  {_sum_sizes(files) / 1e6:,.0f} MB")
    if write_list:
        write_scene_lists(expand_path(write_list), list(files_by_scene), test_fraction, seed or 0)

    ledger = DownloadLedger(expand_path(output or get_data_directory()), read_only=dry_run)
    pending_files = _find_pending_files([file for files in files_by_scene.values() for file in files], ledger)
    print(
        f"{len(files_by_scene)} scenes in {ledger.output_directory}: "
        f"{len(pending_files)} files to fetch, {_sum_sizes(pending_files) / 1e9:.2f} GB"
    )
    if pending_files and not dry_run:
        _download_files(client, pending_files, ledger)


def _find_pending_files(files: list["RemoteFile"], ledger: "DownloadLedger") -> list["RemoteFile"]:
    from concurrent.futures import ThreadPoolExecutor

    from wandersplat.datasets.wanderland.download_ledger import FileStatus

    with ThreadPoolExecutor() as executor:
        statuses = list(executor.map(ledger.get_status, files))
    pending_files = []
    for file, status in zip(files, statuses, strict=True):
        if status is FileStatus.MODIFIED:
            _print_modified_warning(file, ledger)
        elif status is not FileStatus.CURRENT:
            pending_files.append(file)
    return pending_files


def _download_files(client: "HubClient", files: list["RemoteFile"], ledger: "DownloadLedger") -> None:
    from wandersplat.cli import console
    from wandersplat.datasets.wanderland.download import validate_free_space

    validate_free_space(files, ledger.output_directory)
    with console.progress_in_bytes("downloading", _sum_sizes(files)) as on_progress:
        for file in files:
            if not client.download_file(file, ledger, on_progress):
                _print_modified_warning(file, ledger)


def _print_modified_warning(file: "RemoteFile", ledger: "DownloadLedger") -> None:
    print(
        f"warning: kept {ledger.output_directory / file.relative_path}, which differs from the Hub's file and was "
        "modified or written locally. Move or delete it to download the Hub's.",
        file=sys.stderr,
    )


def _sum_sizes(files: list["RemoteFile"]) -> int:
    return sum(file.size_bytes for file in files)
