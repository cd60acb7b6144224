"""Text, markers and stacking for the preview image."""

from functools import cache

from PIL import Image, ImageDraw, ImageFont

type Rgb = tuple[int, int, int]

BACKGROUND_RGB = (20, 22, 27)
TEXT_RGB = (235, 235, 235)
SECONDARY_TEXT_RGB = (170, 176, 188)
GAP_PX = 10
FONT_SIZE_PX = 17
TITLE_FONT_SIZE_PX = 23
MARKER_FONT_SIZE_PX = 13
MARKER_RADIUS_PX = 12
LINE_SPACING = 1.4


@cache
def load_font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's bundled font, which makes the image independent of the installed fonts."""
    return ImageFont.load_default(size_px)


def render_text(text: str, width_px: int, color: Rgb = TEXT_RGB, size_px: int = FONT_SIZE_PX) -> Image.Image:
    """Return an image of `text`, wrapped to `width_px`."""
    font = load_font(size_px)
    lines: list[str] = []
    for word in text.replace("m²", "sq m").split():  # The font has no superscripts.
        if lines and font.getlength(f"{lines[-1]} {word}") <= width_px:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    line_height_px = round(LINE_SPACING * size_px)
    image = Image.new("RGB", (width_px, line_height_px * len(lines)), BACKGROUND_RGB)
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, index * line_height_px), line, color, font)
    return image


def draw_marker(image: Image.Image, position_px: tuple[float, float], label: str, color: Rgb) -> None:
    """Draw a labelled disc that is centred on `position_px`."""
    canvas = ImageDraw.Draw(image)
    canvas.circle(position_px, MARKER_RADIUS_PX, color, "white")
    canvas.text(position_px, label, "white", load_font(MARKER_FONT_SIZE_PX), anchor="mm")


def stack_vertically(images: list[Image.Image], gap_px: int = GAP_PX) -> Image.Image:
    """Return `images` from top to bottom, aligned on the left."""
    height_px = sum(image.height + gap_px for image in images) - gap_px
    stack = Image.new("RGB", (max(image.width for image in images), height_px), BACKGROUND_RGB)
    top_px = 0
    for image in images:
        stack.paste(image, (0, top_px))
        top_px += image.height + gap_px
    return stack


def stack_horizontally(images: list[Image.Image], gap_px: int = GAP_PX) -> Image.Image:
    """Return `images` from left to right, aligned at the top."""
    transposed_images = [image.transpose(Image.Transpose.TRANSPOSE) for image in images]
    return stack_vertically(transposed_images, gap_px).transpose(Image.Transpose.TRANSPOSE)
