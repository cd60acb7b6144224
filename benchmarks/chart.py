"""Plot the frame rates that `frame_rate.py` measured on one device, with each mode's image quality beside its bar.

python benchmarks/chart.py figures.json more_figures.json --out docs/speed.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

COLORS = ("#1f6feb", "#79b8ff", "#6e7781", "#afb8c1")
LEGEND_LABELS = {"antialiased": "Wandersplat, anti-aliased (level of detail)", "classic": "Wandersplat, classic"}
BAR_GROUP_HEIGHT = 0.85


def list_distinct_values(rows, key):
    """Return the values of `key` in the order of their first occurrence."""
    return list(dict.fromkeys(row[key] for row in rows))


def format_bar_label(row):
    """Return the frame rate and, if it was measured, the PSNR against the supersampled reference."""
    label = f"{row['frame_rate']:,.0f}"
    if "mean_psnr_db" in row:
        label += f" ({row['mean_psnr_db']:.0f} dB)"
    return label


def plot_case(axes, rows, scene_names, renderer_names):
    """Plot one group of bars per scene, with one bar per renderer."""
    bar_height = BAR_GROUP_HEIGHT / len(renderer_names)
    for renderer_index, renderer_name in enumerate(renderer_names):
        renderer_rows = [row for row in rows if row["renderer"] == renderer_name]
        offset = (renderer_index - (len(renderer_names) - 1) / 2) * bar_height
        bars = axes.barh(
            [scene_names.index(row["scene"]) + offset for row in renderer_rows],
            [row["frame_rate"] for row in renderer_rows],
            bar_height,
            color=COLORS[renderer_index % len(COLORS)],
            label=LEGEND_LABELS.get(renderer_name, renderer_name),
        )
        axes.bar_label(bars, [format_bar_label(row) for row in renderer_rows], padding=3, fontsize=8)
    axes.set(xlabel="frames/s", xmargin=0.8)
    axes.locator_params(axis="x", nbins=3)
    axes.set_yticks(range(len(scene_names)), scene_names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figures", nargs="+", type=Path, help="JSON files from frame_rate.py")
    parser.add_argument("--out", type=Path, required=True, help="the image file to write")
    args = parser.parse_args()

    measurements = [json.loads(path.read_text()) for path in args.figures]
    device_names = list_distinct_values(measurements, "device")
    if len(device_names) > 1:
        parser.error(f"the figures come from several devices: {', '.join(device_names)}")
    rows = [row for measurement in measurements for row in measurement["rows"]]
    scene_names = list_distinct_values(rows, "scene")
    renderer_names = list(dict.fromkeys([*LEGEND_LABELS, *list_distinct_values(rows, "renderer")]))
    rows_by_case = {}
    for row in rows:
        rows_by_case.setdefault((row["size"], row["camera_count"]), []).append(row)

    plt.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    size_inches = (11, 1.5 + 0.22 * len(scene_names) * len(renderer_names))
    figure, axes_grid = plt.subplots(
        1, len(rows_by_case), figsize=size_inches, sharey=True, squeeze=False, layout="constrained"
    )
    for axes, ((size, camera_count), case_rows) in zip(axes_grid[0], rows_by_case.items(), strict=True):
        plot_case(axes, case_rows, scene_names, renderer_names)
        axes.set_title(f"{size}, one camera" if camera_count == 1 else f"{size}, {camera_count} cameras")
    first_axes = axes_grid[0, 0]
    first_axes.invert_yaxis()
    figure.legend(
        *first_axes.get_legend_handles_labels(),
        title=f"{device_names[0]}. In brackets: PSNR against the supersampled image",
        loc="outside lower center",
        ncols=len(renderer_names),
        frameon=False,
    )
    figure.savefig(args.out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
