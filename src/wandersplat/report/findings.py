"""The text of `inspect`'s findings and of their remedies, which the terminal and the preview image share."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wandersplat.navmesh import Body
from wandersplat.report.diagnostics import MAX_GAP_M, MAX_PASSAGE_MARGIN_M, MIN_REGION_AREA_M2

if TYPE_CHECKING:
    from wandersplat.datasets.scan.scale_check import ScaleCheck
    from wandersplat.datasets.scene import Scene
    from wandersplat.report.diagnostics import DisconnectedRegion, SceneDiagnostics, Viewpoint

MAX_STEP_M = 0.7  # A larger difference in height is not a step that a robot might take.


class Topic(StrEnum):
    """The subject of a section. The value is its title."""

    TYPICAL_VIEWS = "Typical views"
    WORST_VIEWS = "Worst views"
    NARROW_PASSAGES = "Narrowest doorways"
    DISCONNECTED_REGIONS = "Disconnected regions"


class Finding(NamedTuple):
    """One marked position, with the view that shows it."""

    label: str
    caption: str
    marker_m: np.ndarray  # (3,)
    viewpoint: Viewpoint


@dataclass(frozen=True, kw_only=True)
class Section:
    """The findings on one topic.

    Attributes:
        summary: A sentence that states the result.
        advice: Sentences that say what to do. It is empty if nothing is needed.
        findings: The marked positions.
    """

    summary: str
    advice: str = ""
    findings: list[Finding] = field(default_factory=list)


def describe_findings(scene: Scene, diagnostics: SceneDiagnostics) -> dict[Topic, Section]:
    """Return the sections that apply to a scene. Only a scan has a quality mask and an editable map."""
    sections = _describe_views(scene, diagnostics)
    sections[Topic.NARROW_PASSAGES] = _describe_passages(scene, diagnostics)
    sections[Topic.DISCONNECTED_REGIONS] = _describe_regions(scene, diagnostics)
    return sections


def describe_scale(check: ScaleCheck) -> str:
    """Return sentences that judge the scale, and say how to correct it."""
    heights = check.describe_heights()
    if check.ceiling_height_m is None:
        return (
            f"{check.scale:g} is not checked, because {heights}. If objects look too small or too large in the "
            'views, pass --scale, or measure a known distance with the viewer\'s "Set scale" tool.'
        )
    if check.suggested_scale is None:
        return f"{check.scale:g} is plausible: {heights}."
    exception = " unless this is a hall" if check.door_height_m is None and check.suggested_scale < check.scale else ""
    return (
        f"{check.scale:g} is implausible{exception}: {heights}. Try --scale {check.suggested_scale:g}, which gives "
        'typical heights. For an exact scale, measure a known distance with the viewer\'s "Set scale" tool.'
    )


def _format_position(position_m: np.ndarray) -> str:
    return f"({position_m[0]:z.1f}, {position_m[1]:z.1f})"


def _describe_views(scene: Scene, diagnostics: SceneDiagnostics) -> dict[Topic, Section]:
    typical_findings = [
        Finding(f"T{number}", f"At {_format_position(viewpoint.position_m)}", viewpoint.position_m, viewpoint)
        for number, viewpoint in enumerate(diagnostics.typical_viewpoints, 1)
    ]
    quality = diagnostics.quality
    if quality is None:
        return {Topic.TYPICAL_VIEWS: Section(summary="Views at the camera's height.", findings=typical_findings)}

    worst_findings = []
    for number, viewpoint in enumerate(diagnostics.worst_viewpoints, 1):
        status = "allowed in" if quality.check_positions(viewpoint.position_m[None])[0] else "excluded from"
        caption = f"At {_format_position(viewpoint.position_m)}, {status} episodes"
        worst_findings.append(Finding(f"W{number}", caption, viewpoint.position_m, viewpoint))
    usable_area_m2 = quality.usable_fraction * scene.ground.area_m2
    typical_section = Section(
        summary=f"{usable_area_m2:,.1f} m² ({quality.usable_fraction:.1%}) of the main region have usable views.",
        advice="Sampled episodes look like these. If these are blurred, use a finer level of detail or capture again.",
        findings=typical_findings,
    )
    if scene.ground.area_m2 - usable_area_m2 < 0.05:
        summary = "Sampled episodes may use all of the main region."
        advice = 'If one of these is unusable, remove its area with the viewer\'s "Crop" or "Mark blocked" tool.'
    else:
        summary = f"Sampled episodes avoid {scene.ground.area_m2 - usable_area_m2:,.1f} m² with poor views."
        advice = 'A policy can still enter that area. To prevent it, use the viewer\'s "Crop" or "Mark blocked" tool.'
    worst_section = Section(summary=summary, advice=advice, findings=worst_findings)
    return {Topic.TYPICAL_VIEWS: typical_section, Topic.WORST_VIEWS: worst_section}


def _describe_passages(scene: Scene, diagnostics: SceneDiagnostics) -> Section:
    body_width_m = 2 * (scene.body or Body()).radius_m
    passages = diagnostics.narrow_passages
    if not passages:
        return Section(summary=f"No episode depends on a gap under {body_width_m + MAX_PASSAGE_MARGIN_M:.1f} m.")
    findings = [
        Finding(
            f"D{number}",
            f"{passage.width_m:.2f} m wide at {_format_position(passage.position_m)}",
            passage.position_m,
            passage.viewpoint,
        )
        for number, passage in enumerate(passages, 1)
    ]
    advice = f"An env.body_radius_m of about {passages[0].width_m / 2:.2f} would close D1."
    if scene.alignment:
        advice += " If one is wider in its view, mark it free. If it is a mirror or glass, mark it blocked."
    summary = f"The narrowest is {passages[0].width_m:.2f} m wide, for a body of {body_width_m:.2f} m."
    return Section(summary=summary, advice=advice, findings=findings)


def _describe_regions(scene: Scene, diagnostics: SceneDiagnostics) -> Section:
    regions = diagnostics.disconnected_regions
    areas_m2 = diagnostics.disconnected_areas_m2
    if len(areas_m2) == 0:
        return Section(summary=f"No region of at least {MIN_REGION_AREA_M2:g} m² is disconnected.")
    climb_m = (scene.body or Body()).climb_m
    findings = [
        Finding(f"R{number}", _describe_region(region, climb_m), _select_marker_position(region), region.viewpoint)
        for number, region in enumerate(regions, 1)
    ]
    rises_m = [abs(region.rise_m) for region in regions if region.gap_length_m <= MAX_GAP_M]
    sentences = []
    if any(rise_m <= climb_m for rise_m in rises_m):
        remedy = "mark the gap free" if scene.alignment else "lower env.body_radius_m"
        sentences.append(f"If a view shows an open way, {remedy}.")
    if any(climb_m < rise_m <= MAX_STEP_M for rise_m in rises_m):
        sentences.append("If the robot can take a step, raise env.climb_m.")
    sentences.append(
        "Otherwise nothing is needed."
        if sentences
        else "Nothing is needed, because each is distant or on another level."
    )
    subject = "1 region" if len(areas_m2) == 1 else f"{len(areas_m2)} regions"
    summary = f"No episode reaches {areas_m2.sum():,.1f} m² in {subject}."
    return Section(summary=summary, advice=" ".join(sentences), findings=findings)


def _select_marker_position(region: DisconnectedRegion) -> np.ndarray:
    return region.interior_m if region.gap_length_m > MAX_GAP_M else region.gap_position_m


def _describe_region(region: DisconnectedRegion, climb_m: float) -> str:
    area = f"{region.area_m2:,.1f} m²"
    if region.gap_length_m > MAX_GAP_M:
        return f"{area} at {_format_position(region.interior_m)}, {region.gap_length_m:.1f} m away"
    position = _format_position(region.gap_position_m)
    if abs(region.rise_m) > climb_m:
        return f"{area}, {abs(region.rise_m):.2f} m {'higher' if region.rise_m > 0 else 'lower'} at {position}"
    return f"{area}, behind a {region.gap_length_m:.1f} m gap at {position}"
