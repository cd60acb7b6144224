"""Reads a camera's intrinsics from a ROS camera_info or Kalibr YAML file."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from wandersplat.render.camera import Camera, CameraModel
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import read_text

MAX_FILE_BYTES = 1 << 20
KALIBR_KEYS = {"camera_model", "intrinsics"}
LENS_MODELS: dict[str, CameraModel] = {
    "plumb_bob": "pinhole",
    "rational_polynomial": "pinhole",
    "radtan": "pinhole",
    "none": "pinhole",
    "equidistant": "fisheye",
    "equi": "fisheye",
    "fisheye": "fisheye",
}


def load_camera(path: str | Path, name: str | None = None) -> Camera:
    """Read the intrinsics of a camera's raw, unrectified images.

    Args:
        path: A file of ROS's `camera_calibration`, a printed `CameraInfo` message, or a Kalibr camera chain.
        name: The camera of a Kalibr file, such as `cam1`. It is required if the file has several.

    Raises:
        InputError: Naming the file, the key and the value, if the file is invalid or its lens model is unsupported.
    """
    path = Path(path).expanduser()
    document = _read_document(path)
    kalibr_names = [key for key, entry in document.items() if isinstance(entry, dict) and entry.keys() & KALIBR_KEYS]
    try:
        if name is None and len(kalibr_names) > 1:
            raise InputError(f"It has the cameras {', '.join(kalibr_names)}. Select one by name.")
        if name is not None and name not in kalibr_names:
            raise InputError(f"It has no Kalibr camera {name!r}. It has: {', '.join(kalibr_names) or 'none'}.")
        return _parse_kalibr(document[name or kalibr_names[0]]) if kalibr_names else _parse_camera_info(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_document(path: Path) -> dict[str, Any]:
    import yaml  # Rendering does not need it.

    from wandersplat.utils.yaml_files import create_yaml_error

    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes; expected a calibration in YAML.")
    text = re.sub(r"\A%YAML:", "#", read_text(path))  # OpenCV's directive is not valid YAML.
    try:
        # This loader ignores OpenCV's tags, and keeps numbers as text: YAML 1.1 would not parse 1e-05.
        document = next(yaml.load_all(io.StringIO(text), yaml.BaseLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise create_yaml_error(path, error) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no YAML mapping; expected a ROS camera_info or Kalibr file.")
    return document


def _parse_camera_info(values: dict[str, Any]) -> Camera:
    """Parse a calibration file, or a message of ROS 1 (K, D) or ROS 2 (k, d)."""
    matrix_key = _find_key(values, "camera_matrix", "K", "k")
    fx, skew, cx, zero_1, fy, cy, zero_2, zero_3, one = _parse_numbers(values, matrix_key, length=9)
    if (zero_1, zero_2, zero_3, one) != (0, 0, 0, 1) or not (fx > 0 and fy > 0):
        matrix = _parse_numbers(values, matrix_key)
        raise InputError(f"{matrix_key} is {matrix}; expected [fx, skew, cx, 0, fy, cy, 0, 0, 1] with fx, fy > 0.")
    (width,) = _parse_numbers(values, _find_key(values, "image_width", "width"), length=1)
    (height,) = _parse_numbers(values, _find_key(values, "image_height", "height"), length=1)
    roi = values.get("roi")
    is_cropped = isinstance(roi, dict) and roi.get("width", "0") not in ("0", f"{width:g}")
    if is_cropped or values.get("binning_x", "0") not in ("0", "1"):
        raise InputError("binning_x or roi changes the image size; expected the calibration of the full image.")
    distortion = _parse_numbers(values, _find_key(values, "distortion_coefficients", "D", "d"))
    model_name = values.get("distortion_model") or "plumb_bob"
    return replace(_create_camera([width, height], [fx, fy, cx, cy], model_name, distortion), skew=skew)


def _parse_kalibr(values: dict[str, Any]) -> Camera:
    if values[_find_key(values, "camera_model")] != "pinhole":
        raise InputError(
            f"camera_model is {str(values['camera_model'])[:40]!r}; expected pinhole. "
            "Calibrate with pinhole-radtan or pinhole-equi."
        )
    projection = _parse_numbers(values, "intrinsics", length=4)
    if not min(projection[:2]) > 0:
        raise InputError(f"intrinsics is {projection}; expected [fx, fy, cx, cy] with fx, fy > 0.")
    return _create_camera(
        _parse_numbers(values, "resolution", length=2),
        projection,
        values[_find_key(values, "distortion_model")],
        _parse_numbers(values, "distortion_coeffs"),
    )


def _create_camera(size: list[float], projection: list[float], model_name: Any, distortion: list[float]) -> Camera:
    if not isinstance(model_name, str) or model_name not in LENS_MODELS:
        described = repr(model_name[:40]) if isinstance(model_name, str) else "not a name"
        raise InputError(f"distortion_model is {described}; expected one of {', '.join(LENS_MODELS)}.")
    if not any(distortion):
        distortion = []
    elif not any(distortion[8:]):  # OpenCV appends the unused thin-prism and tilt coefficients.
        distortion = distortion[:8]
    width, height = (int(side) if side.is_integer() else side for side in size)
    fx, fy, cx, cy = projection
    return Camera(
        width=width,  # type: ignore[arg-type]  # `Camera` rejects a fractional size.
        height=height,  # type: ignore[arg-type]
        model=LENS_MODELS[model_name],
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
        distortion=tuple(distortion),
    )


def _find_key(values: dict[str, Any], *keys: str) -> str:
    for key in keys:
        if key in values:
            return key
    raise InputError(f"The key {keys[0]} is missing; expected a ROS camera_info or Kalibr file.")


def _parse_numbers(values: dict[str, Any], key: str, *, length: int | None = None) -> list[float]:
    """Parse a scalar, a list, or a matrix with the keys rows, cols and data."""
    entry = values[_find_key(values, key)]
    entry = entry.get("data") if isinstance(entry, dict) else entry
    items = entry if isinstance(entry, list) else [entry]
    described = ", ".join(item if isinstance(item, str) else "..." for item in items[:16])[:200]
    try:
        numbers = [float(item) for item in items]  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(f"{key} is [{described}]; expected numbers.") from None
    if length not in (None, len(numbers)):
        raise InputError(f"{key} is [{described}]; expected a length of {length}.")
    return numbers
