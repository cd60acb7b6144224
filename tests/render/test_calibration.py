from dataclasses import replace

import numpy as np
import pytest

import wandersplat as ws

CAMERA = ws.Camera(width=640, height=480, fx=410.5, fy=411.25, cx=318.0, cy=242.5, distortion=(-0.3, 0.1, 1e-5, 0, 0))
# The layout of ROS's camera_calibration, which prints NumPy arrays.
ROS_TEXT = """image_width: 640
image_height: 480
camera_name: narrow_stereo/left
camera_matrix:
  rows: 3
  cols: 3
  data: [410.5 ,   0.  , 318.  ,
           0.  , 411.25, 242.5 ,
           0.  ,   0.  ,   1.  ]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.300000, 0.100000, 1e-05, 0.000000, 0.000000]
projection_matrix:
  rows: 3
  cols: 4
  data: [350., 0., 320., 0., 0., 380., 240., 0., 0., 0., 1., 0.]
"""
MESSAGE_TEXT = """header:
  frame_id: camera_optical
height: 480
width: 640
distortion_model: plumb_bob
d: [-0.3, 0.1, 1.0e-05, 0.0, 0.0]
k: [410.5, 0.0, 318.0, 0.0, 411.25, 242.5, 0.0, 0.0, 1.0]
binning_x: 0
roi: {x_offset: 0, y_offset: 0, height: 0, width: 0, do_rectify: false}
---
"""
KALIBR_TEXT = """cam0:
  cam_overlaps: [1]
  camera_model: pinhole
  distortion_coeffs: [-0.3, 0.1, 1.0e-05,
    0.0]
  distortion_model: radtan
  intrinsics: [410.5, 411.25, 318.0, 242.5]
  resolution: [640, 480]
  rostopic: /cam0/image_raw
"""
KALIBR_PAIR_TEXT = KALIBR_TEXT + KALIBR_TEXT.replace("cam0", "cam1").replace("radtan", "equidistant")


def load_text(tmp_path, text, name=None):
    path = tmp_path / "camera.yaml"
    path.write_bytes(text.encode())
    return ws.load_camera(path, name)


@pytest.mark.parametrize("text", [ROS_TEXT, "\ufeff" + ROS_TEXT.replace("\n", "\r\n"), MESSAGE_TEXT], ids=range(3))
def test_ros_files_give_the_raw_intrinsics(text, tmp_path):
    assert load_text(tmp_path, text) == CAMERA


def test_ros_fisheye_keeps_its_skew(tmp_path):
    text = ROS_TEXT.replace("plumb_bob", "equidistant").replace("0.  , 318", "0.06, 318").replace(", 0.000000]", "]")
    assert load_text(tmp_path, text) == replace(CAMERA, model="fisheye", skew=0.06, distortion=CAMERA.distortion[:4])


def test_kalibr_camera_is_selected_by_name(tmp_path):
    expected = replace(CAMERA, distortion=CAMERA.distortion[:4])
    assert load_text(tmp_path, "%YAML:1.0 # A comment.\n" + KALIBR_TEXT) == expected
    assert load_text(tmp_path, KALIBR_PAIR_TEXT, "cam1") == replace(expected, model="fisheye")


def test_file_that_opencv_writes_is_read(tmp_path):
    cv2 = pytest.importorskip("cv2")
    storage = cv2.FileStorage(str(tmp_path / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write("camera_matrix", np.array([[410.5, 0, 318], [0, 411.25, 242.5], [0, 0, 1]]))
    storage.write("distortion_coefficients", np.array(CAMERA.distortion)[:, None])
    storage.release()
    assert ws.load_camera(tmp_path / "camera.yml") == CAMERA


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROS_TEXT.replace("410.5", "0"), r"camera_matrix is \[0.0, 0.0, 318.0"),
        (ROS_TEXT.replace("410.5", "410,5"), "camera_matrix is .* expected a length of 9"),
        (ROS_TEXT.replace("-0.300000", "k1"), r"distortion_coefficients is \[k1, "),
        (ROS_TEXT.replace("plumb_bob", "equidistant"), "expected 0 or 4 finite coefficients for the model fisheye"),
        (ROS_TEXT.replace("image_width: 640\n", ""), "image_width is missing"),
        (ROS_TEXT.replace("image_width: 640", "image_width: 160"), "cx is 318.0; expected a position inside"),
        (MESSAGE_TEXT.replace("binning_x: 0", "binning_x: 2"), "binning_x"),
        (KALIBR_TEXT.replace("410.5", "-410.5"), r"intrinsics is \[-410.5"),
        (KALIBR_TEXT.replace("pinhole", "omni"), "camera_model is 'omni'"),
        (KALIBR_TEXT.replace("radtan", "fov"), "distortion_model is 'fov'"),
        (KALIBR_PAIR_TEXT, "the cameras cam0, cam1"),
        ("a: [1,", "Correct the YAML"),
        ("[image]", "no YAML mapping"),
    ],
    ids=range(13),
)
def test_invalid_file_is_named_with_its_key_and_value(text, message, tmp_path):
    with pytest.raises(ws.InputError, match=f"camera.yaml.*{message}"):
        load_text(tmp_path, text)
