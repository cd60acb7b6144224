"""`wandersplat inspect`: prints a scene's summary and findings, and writes its preview image."""

import itertools
import math
import shlex
import textwrap
from contextlib import suppress
from pathlib import Path

import numpy as np

from wandersplat.cli.scenes import format_up_vector, load_scene_argument
from wandersplat.configs.schema import SceneConfig
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.edits_file import get_edits_path
from wandersplat.datasets.scan.extent import compute_extent_m
from wandersplat.datasets.scan.scene import format_ground_advice
from wandersplat.datasets.scene import Scene
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.datasets.scene_paths import expand_path
from wandersplat.report.diagnostics import diagnose_scene
from wandersplat.report.findings import Section, Topic, describe_findings, describe_scale
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError
from wandersplat.utils.owned_files import owned_path, validate_replaceable

MIN_PLAUSIBLE_AREA_M2 = 4.0  # A smaller ground suggests a wrong scale.
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
EDIT_NOTE = 'To mark areas, use the tools of "wandersplat view", or paint on the image that "wandersplat map" exports.'
LABEL_WIDTH = 11
TEXT_WIDTH = 100
TOPIC_LABELS = {Topic.WORST_VIEWS: "Views", Topic.NARROW_PASSAGES: "Doorways", Topic.DISCONNECTED_REGIONS: "Regions"}


def run_inspect(path: Path, options: AlignmentOptions, overrides: list[str], output_path: Path | None) -> None:
    """Print a summary of a scene with its findings, and write its preview image."""
    if output_path:
        output_path = expand_path(output_path)
        if output_path.suffix.lower() not in IMAGE_SUFFIXES:
            raise InputError(f"--out is {output_path}. Use one of the suffixes {', '.join(IMAGE_SUFFIXES)}.")
        validate_replaceable(output_path)
    prompted_axes: list[str] = []
    scene, config = load_scene_argument(path, options, SceneConfig, overrides, on_prompted=prompted_axes.append)
    up_source = _describe_up_source(scene, config, is_typed=options.up is not None or bool(prompted_axes))
    summary = _summarize_scene(scene, up_source)
    for label, text in summary.items():
        _print_entry(label, [text])

    diagnostics = diagnose_scene(scene)
    header_lines = [" ".join(f"{label}: {text}." for label, text in summary.items())]
    warnings: list[str] = []
    if check := diagnostics.scale_check:
        _print_entry("Scale", textwrap.wrap(describe_scale(check), TEXT_WIDTH, break_on_hyphens=False))
        (header_lines if check.suggested_scale is None else warnings).append(f"The scale {describe_scale(check)}")
    if scene.alignment and scene.ground.area_m2 < MIN_PLAUSIBLE_AREA_M2:
        warnings.append(f"The walkable area is very small. {format_ground_advice(scene.splats, scene.alignment)}")
        _print_entry("Warning", warnings[-1:])
    for topic, section in describe_findings(scene, diagnostics).items():
        if topic in TOPIC_LABELS:
            _print_entry(TOPIC_LABELS[topic], _format_section(topic, section))
    if scene.alignment:
        _print_entry("Edit", _format_edit_commands(path, options))
        header_lines.append(EDIT_NOTE)

    from wandersplat.report.scene_preview import render_scene_preview  # torch is slow to import.

    preview = render_scene_preview(
        scene, diagnostics, config.simulation, device=config.device, header_lines=header_lines, warnings=warnings
    )
    output_path = output_path or _select_preview_path(scene.id)
    with owned_path(output_path) as temporary_path:
        preview.save(temporary_path, compress_level=3)
    _print_entry("Picture", [str(output_path)])


def _print_entry(label: str, lines: list[str]) -> None:
    print(label.ljust(LABEL_WIDTH) + ("\n" + " " * LABEL_WIDTH).join(lines), flush=True)


def _summarize_scene(scene: Scene, up_source: str) -> dict[str, str]:
    splats_to_world = np.linalg.inv(scene.world_to_splats[:3, :3])
    width_m, depth_m, height_m = compute_extent_m(scene.splats, splats_to_world)
    scale = scene.alignment.scale if scene.alignment else 1.0
    ground_source = _describe_ground_source(scene.alignment)
    if scene.alignment and scene.alignment.edits:
        ground_source += f", with edits ({len(scene.alignment.edits)})"
    return {
        "Gaussians": _describe_splats(scene.splats),
        "Extent": f"{width_m:.1f} x {depth_m:.1f} m, {height_m:.1f} m high, at scale {scale:g}",
        "Up": f"{format_up_vector(splats_to_world[2])} ({up_source})",
        "Walkable": f"{scene.ground.area_m2:,.1f} m² in one connected region, from {ground_source}",
    }


def _describe_up_source(scene: Scene, config: SceneConfig, *, is_typed: bool) -> str:
    if scene.origin is None or scene.alignment is None:
        return "defined by the scene"
    if config.episodes_json:
        return f"stored in {Path(config.episodes_json).name}"
    edits_path = get_edits_path(scene.origin.path)
    if edits_path.exists():
        return f"stored in {edits_path.name}"
    return "as you specified" if is_typed else "detected"


def _format_section(topic: Topic, section: Section) -> list[str]:
    findings = [] if topic is Topic.WORST_VIEWS else section.findings
    finding_lines = [f"{finding.label}: {finding.caption}" for finding in findings]
    return [section.summary, *finding_lines, *textwrap.wrap(section.advice, TEXT_WIDTH)]


def _format_edit_commands(path: Path, options: AlignmentOptions) -> list[str]:
    """Return the commands that edit the map, with the arguments that reproduce this alignment."""
    arguments = [str(path)]
    flags: dict[str, object] = {"--up": options.up, "--scale": options.scale, "--ground-plane": options.ground_plane_m}
    flags |= {"--mesh": options.mesh, "--lod": options.lod}
    arguments += [f"{flag}={value}" for flag, value in flags.items() if value is not None]
    if not options.level:
        arguments.append("--no-level")
    scene_arguments = shlex.join(arguments)
    return [
        f"In the browser: wandersplat view {scene_arguments}",
        f"In a paint program: wandersplat map {scene_arguments} --out map.yaml",
        f"Then load the painted map: wandersplat map {scene_arguments} --import map.yaml",
    ]


def _describe_splats(splats: Splats) -> str:
    sh_degree = math.isqrt(splats.sh.shape[1]) - 1
    properties = [f"{len(splats):,}", f"SH degree {sh_degree}"]
    if splats.antialiased:
        properties.append("anti-aliased")
    if any(splats.offset):
        properties.append("recentred on ({:.0f}, {:.0f}, {:.0f})".format(*splats.offset))
    if splats.num_dropped:
        properties.append(f"{splats.num_dropped:,} dropped as not finite")
    return ", ".join(properties)


def _describe_ground_source(alignment: ScanAlignment | None) -> str:
    if alignment is None:
        return "the scene's own collider or map"
    if alignment.mesh:
        return str(alignment.mesh)
    return "the Gaussians" if alignment.ground_plane_m is None else "a level plane"


def _select_preview_path(scene_id: str) -> Path:
    """Return `ID_inspect.png` or, if that file is the user's, the first of `ID_inspect_2.png`, ... that is not."""
    path = Path(f"{scene_id}_inspect.png")
    for number in itertools.count(2):
        with suppress(InputError):
            validate_replaceable(path)
            break
        path = Path(f"{scene_id}_inspect_{number}.png")
    return path
