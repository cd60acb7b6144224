"""Create the README's animation and report screenshot from the demo. It requires Chromium.

python benchmarks/readme_images.py [OUTPUT_DIRECTORY]
"""

import argparse
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import wandersplat as ws

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
FRAME_DURATION_MS = 70


def run_wandersplat(working_directory, *arguments):
    subprocess.run([sys.executable, "-m", "wandersplat", *arguments], cwd=working_directory, check=True)


def count_views_of_pedestrians(record):
    """Return the number of pedestrians 1.5 to 4 m ahead of the camera, summed over the steps. Walls are ignored."""
    offsets_m = record.channels["pedestrians"][..., :2] - record.trajectory.positions_m[:, None, :2]
    body_offsets_m = (offsets_m @ (1, 1j)) * np.exp(-1j * record.trajectory.headings_rad[:, None])
    return np.sum((np.abs(np.abs(body_offsets_m) - 2.75) < 1.25) & (np.abs(np.angle(body_offsets_m)) < 0.6))


def write_animation(video_path, output_path):
    with av.open(video_path) as video:
        frames = [frame.to_image(width=480, height=270) for frame in video.decode(video=0)]
    frames[0].save(
        output_path, save_all=True, append_images=frames[1:], duration=FRAME_DURATION_MS, quality=55, kmax=1, method=6
    )


def write_screenshot(report_path, output_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 1062})
        page.goto(report_path.as_uri())
        page.wait_for_selector("#step-status:not(:empty)")  # The report has selected its first episode.
        screenshot = Image.open(io.BytesIO(page.screenshot()))
    screenshot.save(output_path, quality=85, method=6)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path, nargs="?", default=DOCS_DIRECTORY)
    output_directory = parser.parse_args().output_directory
    with tempfile.TemporaryDirectory() as demo_directory:
        run_wandersplat(demo_directory, "demo", "--out", ".")
        run = ws.load_run(Path(demo_directory, "runs/oracle"))
        records = [run.read_record(*episode.key) for episode in run.scored_episodes]
        session_id = max(records, key=count_views_of_pedestrians).session_id
        run_wandersplat(demo_directory, "report", "--path", "runs/oracle", "--videos", session_id)
        write_animation(run.path / "videos" / f"{session_id}.mp4", output_directory / "walk.webp")
        write_screenshot(Path(demo_directory, "report.html"), output_directory / "report.webp")


if __name__ == "__main__":
    main()
