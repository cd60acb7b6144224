"""Scenes with two floor levels, and a parser of the data that a report embeds."""

import base64
import gzip
import io
import json
import re
from functools import cache

import numpy as np
from navmesh.colliders import build_ground, create_floor, create_stairs
from PIL import Image

from wandersplat.datasets.scene import Scene
from wandersplat.splats import SH_C0, Splats

STAIR_RISE_M = 0.17
STAIR_TREAD_M = 0.28
STAIR_Y_M = 2.75
DECK_END_Y_M = 5
FLOOR_RGB = (0, 0, 1)
DECK_RGB = (1, 0, 0)


@cache
def create_two_level_scene(step_count=12):
    """Return a blue floor of 12 x 8 m, with stairs from x = 2 along +X to a red deck that covers it up to y = 5."""
    deck_x_m = 2 + STAIR_TREAD_M * step_count
    deck_z_m = STAIR_RISE_M * step_count
    ground = build_ground(
        create_floor(0, 12, 0, 8),
        create_stairs(2, 2, 3.5, step_count, STAIR_RISE_M, STAIR_TREAD_M),
        create_floor(deck_x_m, 12, 0, DECK_END_Y_M, z=deck_z_m),
    )
    floor_means_m = np.mgrid[0:12:0.2, 0:8:0.2, 0:1].reshape(3, -1).T
    deck_means_m = np.mgrid[deck_x_m:12:0.2, 0:DECK_END_Y_M:0.2, 0:1].reshape(3, -1).T
    deck_means_m[:, 2] = deck_z_m
    colours = np.array([FLOOR_RGB] * len(floor_means_m) + [DECK_RGB] * len(deck_means_m))
    splats = Splats(
        np.concatenate([floor_means_m, deck_means_m]),
        np.tile([1, 0, 0, 0], (len(colours), 1)),
        np.tile([0.15, 0.15, 0.002], (len(colours), 1)),
        np.full(len(colours), 0.99),
        (colours[:, None] - 0.5) / SH_C0,
    )
    return Scene("house", splats, np.eye(4), ground)


def read_report_data(page_path):
    """Return the page's JSON merged with its first run. Each episode is a dict that includes its `details`."""
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page_path.read_text("utf-8"))[1])
    data |= data.pop("runs")[0]
    chunks = [json.loads(gzip.decompress(base64.b64decode(chunk))) for chunk in data.pop("details_chunks")]
    all_details = [details for chunk in chunks for details in chunk]
    data["episodes"] = [
        dict(zip(data["episode_fields"], values, strict=True), details=details)
        for values, details in zip(data["episodes"], all_details, strict=True)
    ]
    return data


def decode_image_url(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")


def sample_background_rgb(background_map, url_field, point_m):
    """Return the colour at a world point, in one of the images of a background map."""
    image = decode_image_url(background_map[url_field])
    x_fraction, y_fraction = np.subtract(point_m[:2], background_map["min_corner_m"]) / background_map["size_m"]
    return image.getpixel((int(x_fraction * image.width), int((1 - y_fraction) * image.height)))
