"""Encoding of images for the page."""

import base64
import io

from PIL import Image

JPEG_QUALITY = 88


def encode_image(image: Image.Image) -> str:
    """Return a data URL: a JPEG for an RGB image, and otherwise a PNG."""
    image_format = "jpeg" if image.mode == "RGB" else "png"
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=JPEG_QUALITY)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
