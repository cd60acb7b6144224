"""The preview image that `inspect` writes: a top-down render, the marked walkable map, and a view of each finding."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from wandersplat.datasets.scene import Scene
from wandersplat.render import level_poses
from wandersplat.report.diagnostics import SceneDiagnostics
from wandersplat.report.findings import Finding, Section, Topic, describe_findings
from wandersplat.report.floor_levels import CellType
from wandersplat.report.preview_layout import (
    BACKGROUND_RGB,
    FONT_SIZE_PX,
    GAP_PX,
    MARKER_RADIUS_PX,
    SECONDARY_TEXT_RGB,
    TEXT_RGB,
    TITLE_FONT_SIZE_PX,
    Rgb,
    draw_marker,
    load_font,
    render_text,
    stack_horizontally,
    stack_vertically,
)
from wandersplat.report.top_down_view import OPAQUE_PALETTE, TopDownView
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.scene_renderer import SceneRenderer

PREVIEW_WIDTH_PX = 1600
MARGIN_PX = 20
COLUMN_WIDTH_PX = (PREVIEW_WIDTH_PX - 3 * MARGIN_PX) // 2
VIEW_WIDTH_PX = (COLUMN_WIDTH_PX - GAP_PX) // 2
MAX_MAP_HEIGHT_PX = 900
HEADING_LINE_LENGTH_PX = 26
LABEL_OFFSET_PX = 26
MAX_QUALITY_QUERIES = 60_000
MIN_VISIBLE_FRACTION = 0.02
MIN_TARGET_DEPTH_M = 0.1
TARGET_RGB = (255, 220, 40)
POOR_VIEW_RGB = (240, 178, 170)
WARNING_RGB = (255, 190, 70)
TOPIC_COLORS = {
    Topic.TYPICAL_VIEWS: (30, 140, 80),
    Topic.WORST_VIEWS: (210, 50, 40),
    Topic.NARROW_PASSAGES: (40, 110, 220),
    Topic.DISCONNECTED_REGIONS: (180, 105, 10),
}


def render_scene_preview(
    scene: Scene,
    diagnostics: SceneDiagnostics,
    simulation: SimulationConfig,
    *,
    device: str,
    header_lines: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Image.Image:
    """Render the preview of a scene.

    Args:
        scene: The scene, with its Gaussians.
        diagnostics: The result of `diagnose_scene`.
        simulation: Gives the camera and the background.
        device: The render device.
        header_lines: Paragraphs under the title.
        warnings: Highlighted paragraphs that follow them.

    Returns:
        An RGB image that is `PREVIEW_WIDTH_PX` wide. Its top-down panels show `diagnostics.level`.
    """
    sections = describe_findings(scene, diagnostics)
    findings = [finding for section in sections.values() for finding in section.findings]
    renderer = SceneRenderer(simulation, device=device)
    scene_index = renderer.add_scene(scene)
    visible_points_m = [finding.marker_m for finding in findings]
    visible_points_m += [
        region.interior_m for region in diagnostics.disconnected_regions if region.area_m2 > scene.ground.area_m2
    ]
    view = TopDownView.from_level(scene, diagnostics.level, np.array(visible_points_m))
    scene_image = ImageOps.contain(view.render_scene(renderer, scene_index), (COLUMN_WIDTH_PX, MAX_MAP_HEIGHT_PX))
    map_image = _render_map(view, diagnostics, scene_image.size)
    _draw_findings(map_image, view, sections)
    _draw_scale_bar(map_image, view.size_m[0])

    positions_m = np.array([finding.viewpoint.position_m for finding in findings])
    headings_rad = np.array([finding.viewpoint.heading_rad for finding in findings])
    frames = renderer.render_views(positions_m, headings_rad, scene_index)
    views_by_label = {
        finding.label: _annotate_view(rgb, depth_m, finding, simulation)
        for finding, rgb, depth_m in zip(findings, frames.rgb.cpu().numpy(), frames.depth.cpu().numpy(), strict=True)
    }

    content_width_px = PREVIEW_WIDTH_PX - 2 * MARGIN_PX
    header = [render_text(scene.id, content_width_px, size_px=TITLE_FONT_SIZE_PX + 5)]
    header += [render_text(line, content_width_px, SECONDARY_TEXT_RGB) for line in header_lines]
    header += [render_text(line, content_width_px, WARNING_RGB) for line in warnings]
    panels = [
        stack_vertically([_render_title("Top-down view"), _render_orientation_note(view), scene_image], 4),
        stack_vertically([_render_title("Walkable map"), _render_legend(diagnostics), map_image], 4),
        *(_render_section(topic, section, views_by_label) for topic, section in sections.items()),
    ]
    rows = [stack_horizontally(list(row), MARGIN_PX) for row in batched(panels, 2)]
    content = stack_vertically([stack_vertically(header, 2), *rows], MARGIN_PX)
    return ImageOps.expand(content, MARGIN_PX, BACKGROUND_RGB)


def _render_title(title: str) -> Image.Image:
    return render_text(title, COLUMN_WIDTH_PX, size_px=TITLE_FONT_SIZE_PX)


def _render_orientation_note(view: TopDownView) -> Image.Image:
    min_x_m, min_y_m = view.min_corner_m
    max_x_m, max_y_m = view.min_corner_m + view.size_m
    text = f"x is {min_x_m:z.0f} to {max_x_m:z.0f} m rightward, and y is {min_y_m:z.0f} to {max_y_m:z.0f} m upward."
    return render_text(text, COLUMN_WIDTH_PX, SECONDARY_TEXT_RGB)


def _render_legend(diagnostics: SceneDiagnostics) -> Image.Image:
    colors = {"Main region": tuple(OPAQUE_PALETTE[CellType.MAIN_REGION, :3].tolist())}
    if diagnostics.quality:
        colors["Poor views"] = POOR_VIEW_RGB
    colors["Disconnected"] = tuple(OPAQUE_PALETTE[CellType.DISCONNECTED, :3].tolist())
    colors["Blocked"] = tuple(OPAQUE_PALETTE[CellType.BLOCKED, :3].tolist())
    entries = []
    for name, color in colors.items():
        swatch = Image.new("RGB", (FONT_SIZE_PX + 3, FONT_SIZE_PX + 3), color)
        entries += [swatch, render_text(name, 120, SECONDARY_TEXT_RGB)]
    return stack_horizontally(entries, 6)


def _render_map(view: TopDownView, diagnostics: SceneDiagnostics, size_px: tuple[int, int]) -> Image.Image:
    """Return the walkable map, in which the main region is tinted where the quality mask excludes it."""
    cell_image = view.render_walkable_map(OPAQUE_PALETTE)
    rgb = np.array(cell_image.convert("RGB"))
    if diagnostics.quality:
        is_main = np.asarray(cell_image) == CellType.MAIN_REGION
        rows, columns = np.nonzero(is_main)
        # The mask is much coarser than the map, so one query serves a block of cells.
        stride = math.ceil(math.sqrt(len(rows) / MAX_QUALITY_QUERIES)) or 1
        blocks = rows // stride * cell_image.width + columns // stride
        _, first_indices, block_indices = np.unique(blocks, return_index=True, return_inverse=True)
        cells_xy = view.min_cell + np.column_stack([columns, cell_image.height - 1 - rows])[first_indices]
        level = view.level
        heights_m = level.heights_m[cells_xy[:, 1], cells_xy[:, 0]]
        positions_m = np.column_stack([level.corner_m + (cells_xy + 0.5) * level.cell_m, heights_m])
        is_poor = ~diagnostics.quality.check_positions(positions_m)[block_indices]
        rgb[rows[is_poor], columns[is_poor]] = POOR_VIEW_RGB
    return Image.fromarray(rgb).resize(size_px, Image.Resampling.BILINEAR)


def _draw_findings(image: Image.Image, view: TopDownView, sections: dict[Topic, Section]) -> None:
    canvas = ImageDraw.Draw(image)
    label_positions_px: list[np.ndarray] = []
    for topic, section in sections.items():
        color = TOPIC_COLORS[topic]
        for finding in section.findings:
            position_px = view.convert_to_pixels(finding.marker_m, image)
            heading_rad = finding.viewpoint.heading_rad
            if topic in (Topic.TYPICAL_VIEWS, Topic.WORST_VIEWS):
                _draw_heading(canvas, position_px, heading_rad, color)
            # A label is drawn beside its position, so that it does not hide a doorway.
            label_px = _select_label_position(position_px, heading_rad, label_positions_px, image.size)
            label_positions_px.append(label_px)
            canvas.line([tuple(position_px), tuple(label_px)], color, width=2)
            canvas.circle(tuple(position_px), 4, color)
            draw_marker(image, tuple(label_px), finding.label, color)


def _draw_heading(canvas: ImageDraw.ImageDraw, position_px: np.ndarray, heading_rad: float, color: Rgb) -> None:
    box = [tuple(position_px - HEADING_LINE_LENGTH_PX), tuple(position_px + HEADING_LINE_LENGTH_PX)]
    heading_deg = -math.degrees(heading_rad)
    canvas.pieslice(box, heading_deg - 30, heading_deg + 30, outline=color, width=2)


def _select_label_position(
    position_px: np.ndarray, heading_rad: float, other_labels_px: list[np.ndarray], size_px: tuple[int, int]
) -> np.ndarray:
    """Return the first position around a marker that is inside the image and clear of the other labels."""
    angles_rad = heading_rad + np.radians([135, -135, 90, -90, 180, 45, -45])
    candidates_px = position_px + LABEL_OFFSET_PX * np.column_stack([np.cos(angles_rad), -np.sin(angles_rad)])
    candidates_px = candidates_px.clip(MARKER_RADIUS_PX, np.subtract(size_px, MARKER_RADIUS_PX))
    distances_px = np.linalg.norm(candidates_px[:, None] - np.reshape(other_labels_px, (-1, 2)), axis=2)
    return candidates_px[distances_px.min(axis=1, initial=3 * MARKER_RADIUS_PX).argmax()]


def _draw_scale_bar(image: Image.Image, image_width_m: float) -> None:
    length_m = 10.0 ** math.floor(math.log10(image_width_m / 2))
    length_px = length_m * image.width / image_width_m
    y_px = image.height - 8
    canvas = ImageDraw.Draw(image)
    canvas.line([(GAP_PX, y_px), (GAP_PX + length_px, y_px)], TEXT_RGB, width=3)
    canvas.text((GAP_PX, y_px - 5), f"{length_m:g} m", TEXT_RGB, load_font(FONT_SIZE_PX), anchor="ld")


def _annotate_view(rgb: np.ndarray, depth_m: np.ndarray, finding: Finding, simulation: SimulationConfig) -> Image.Image:
    """Return a resized view, with a post at the marked position if that is in front of the camera."""
    image = ImageOps.contain(Image.fromarray(rgb), (VIEW_WIDTH_PX, VIEW_WIDTH_PX))
    canvas = ImageDraw.Draw(image)
    centre_px = np.array(image.size) / 2
    if np.mean(depth_m > 0) < MIN_VISIBLE_FRACTION:
        text = "Nothing was captured in this direction"
        canvas.text(tuple(centre_px), text, SECONDARY_TEXT_RGB, load_font(FONT_SIZE_PX), anchor="mm")

    camera = simulation.robot.camera
    position_m, heading_rad = finding.viewpoint
    eye_m = np.add(position_m, (0, 0, camera.mount_height_m))
    world_to_camera = level_poses(eye_m[None], np.array([heading_rad]))[0]
    post_m = finding.marker_m + np.outer([0, simulation.robot.body.height_m / 2], (0, 0, 1))
    points_m = post_m @ world_to_camera[:3, :3].T + world_to_camera[:3, 3]
    if points_m[0, 2] > MIN_TARGET_DEPTH_M:
        focal_px = camera.intrinsics.focal_px * image.width / rgb.shape[1]
        bottom_px, top_px = centre_px + focal_px * points_m[:, :2] / points_m[:, 2:]
        top_px[1] = min(top_px[1], image.height - 2 * GAP_PX)
        canvas.line([tuple(bottom_px), tuple(top_px)], TARGET_RGB, width=2)
        canvas.circle(tuple(top_px), 4, TARGET_RGB)
    return image


def _render_section(topic: Topic, section: Section, views_by_label: dict[str, Image.Image]) -> Image.Image:
    text = render_text(f"{section.summary} {section.advice}", COLUMN_WIDTH_PX, SECONDARY_TEXT_RGB)
    cards = []
    for finding in section.findings:
        image = views_by_label[finding.label]
        draw_marker(image, (MARKER_RADIUS_PX + 6, MARKER_RADIUS_PX + 6), finding.label, TOPIC_COLORS[topic])
        cards.append(stack_vertically([image, render_text(finding.caption, VIEW_WIDTH_PX)], 3))
    rows = [stack_horizontally(list(row)) for row in batched(cards, 2)]
    return stack_vertically([_render_title(topic), text, *rows], 4)
