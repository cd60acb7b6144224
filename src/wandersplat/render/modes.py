"""The render modes. This module imports neither PyTorch nor Numba, so that configs can use it."""

from typing import Literal

# `antialiased` approximates the mean over each pixel's area, with level of detail. `classic` is 3DGS's rasterizer.
RenderMode = Literal["antialiased", "classic"]
