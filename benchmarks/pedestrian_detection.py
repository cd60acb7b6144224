"""Measure how often facebook/detr-resnet-50 detects an unoccluded pedestrian at 2 to 6 m.

python benchmarks/pedestrian_detection.py --scene scan.ply --up +z --sheet views.jpg

It needs the extra `models`, and timm.

Each view has one pedestrian, with a random position, heading, appearance and gait phase. A detection is a `person` box
with a score of at least 0.7, whose intersection over union with the pedestrian's pixels' box is at least 0.5. The same
view without the pedestrian is the control.
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw
from transformers import pipeline

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.pedestrians.config import APPEARANCE_COUNT
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.scene_renderer import SceneRenderer

DISTANCE_RANGE_M = (2.0, 6.0)
MAX_BEARING_RAD = 0.5
MIN_SCORE = 0.7
MIN_OVERLAP = 0.5
MIN_VISIBLE_FRACTION = 0.9
SHEET_COLUMN_COUNT = 4


def iter_views(scene, rng):
    """Yield the image, the image without the pedestrian, and the pedestrian's box in pixels."""
    renderer = SceneRenderer(SimulationConfig())
    scene_index = renderer.add_scene(scene)
    while True:
        positions_m, nodes = scene.ground.sample_points(rng, 1)
        direction_rad, person_heading_rad = rng.uniform(-np.pi, np.pi, 2)
        offset_m = rng.uniform(*DISTANCE_RANGE_M) * np.array([[np.cos(direction_rad), np.sin(direction_rad)]])
        person_positions_m, _, is_blocked = scene.ground.move_agents(positions_m, nodes, offset_m, slide=False)
        if is_blocked[0]:
            continue
        headings_rad = np.array([direction_rad + rng.uniform(-MAX_BEARING_RAD, MAX_BEARING_RAD)])
        pose = [*person_positions_m[0], person_heading_rad, rng.random(), rng.integers(APPEARANCE_COUNT)]
        masks = []
        for shift_m in (1000.0, 0.0):  # Far above the scene, nothing occludes the pedestrian.
            instances = renderer.create_pedestrian_instances(np.array([[pose]]) + shift_m * np.eye(6)[2])
            eyes_m = positions_m + shift_m * np.eye(3)[2]
            views = renderer.render_views(eyes_m, headings_rad, scene_index, output="surface", instances=instances)
            masks.append(views.instance_ids[0].numpy(force=True) == 1)
        if masks[1].sum() >= MIN_VISIBLE_FRACTION * masks[0].sum() > 0:
            images = (
                renderer.render_views(positions_m, headings_rad, scene_index, instances=view_instances).rgb[0]
                for view_instances in (instances, None)
            )
            yield *(Image.fromarray(rgb.numpy(force=True)) for rgb in images), Image.fromarray(masks[1]).getbbox()


def detect_person(detector, image, expected_box):
    for detection in detector(image, threshold=MIN_SCORE):
        boxes = np.array([expected_box, [detection["box"][key] for key in ("xmin", "ymin", "xmax", "ymax")]])
        intersection = np.prod(np.maximum(boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0), 0))
        union = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).sum() - intersection
        if detection["label"] == "person" and intersection >= MIN_OVERLAP * union:
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scene", help="a scene file; the default is a generated flat")
    parser.add_argument("--up", help="the up axis of --scene")
    parser.add_argument("--views", type=int, default=40)
    parser.add_argument("--controls", type=int, default=10, help="the number of views that are also tested empty")
    parser.add_argument("--sheet", help="an image file for all the views, in which a red box marks each miss")
    arguments = parser.parse_args()
    scene = ws.load_scene(arguments.scene, up=arguments.up) if arguments.scene else generate("flat").scene("flat")
    detector = pipeline("object-detection", model="facebook/detr-resnet-50")
    detector.image_processor.do_resize = False  # The detector gets the sensor's resolution.

    images = []
    detections = []
    control_detections = []
    views = iter_views(scene, np.random.default_rng(0))
    for index, (image, empty_image, box) in zip(range(arguments.views), views, strict=False):
        detections.append(detect_person(detector, image, box))
        if index < arguments.controls:
            control_detections.append(detect_person(detector, empty_image, box))
        if not detections[-1]:
            ImageDraw.Draw(image).rectangle(box, outline="red", width=3)
        images.append(image)
    width, height = images[0].size
    print(f"At {width}x{height}, detected in {sum(detections)} of {len(detections)} views")
    print(f"Without the pedestrian, detected in {sum(control_detections)} of {len(control_detections)} views")
    if arguments.sheet:
        sheet = Image.new("RGB", (SHEET_COLUMN_COUNT * width, -(-len(images) // SHEET_COLUMN_COUNT) * height))
        for index, image in enumerate(images):
            sheet.paste(image, (index % SHEET_COLUMN_COUNT * width, index // SHEET_COLUMN_COUNT * height))
        sheet.save(arguments.sheet)


if __name__ == "__main__":
    main()
