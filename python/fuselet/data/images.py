"""Decodes image files into 8-bit grey or RGB, upright and opaque. Nothing here touches a tensor."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
SUFFIXES = (
    *(*_JPEG_SUFFIXES, ".png", ".bmp", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif"),  # Pillow cannot decode these, and an error is better than leaving photos out.
)
MODES = {1: "L", 3: "RGB"}
MAX_PIXELS = 2**28

_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")  # And JPEG. The suffix is not trusted.
_GREY_MODES = {"1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"}
_JPEG_MAGIC, _PNG_MAGIC = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_JPEG_FRAMES, _JPEG_SCAN = {0xC0, 0xC1, 0xC2}, 0xDA
_JPEG_PLAIN_SEGMENTS = {0xC4, 0xDB, 0xDD, 0xE0, 0xFE}  # Tables, restart interval, JFIF and comments.
_SMALL_PIXELS, _SMALL_BYTES = 2**14, 2**16
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# Deflate packs 1032 bytes into one, and a byte holds up to 8 pixels. A few formats pack flat images tighter.
_MOST_PIXELS_PER_BYTE, _PIXELS_IN_ANY_FILE = 8 * 1032, 2**24


class Header(NamedTuple):
    grey: bool
    size: tuple[int, int]  # Height and width, once upright.


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_image_shape(shape: Sequence[int]) -> bool:
    """Whether a sample of this shape can be drawn: (H, W), or (C, H, W) in grey or colour."""
    return len(shape) == 2 or (len(shape) == 3 and shape[0] in MODES)


def peek(file: str, size: bool = True) -> Header:
    """What the start of a file says. Without `size` a PNG's first bytes are enough, which is far quicker."""
    with _naming(file), open(file, "rb") as stream:  # noqa: PTH123  A Path would double the time.
        start = stream.read(1024)
        if not size and start.startswith(_PNG_MAGIC) and len(start) > 25:
            return Header(start[25] in (0, 4), (0, 0))
        if header := _plain_jpeg(start):
            return header
        image = _open(stream, os.fstat(stream.fileno()).st_size)
        on_its_side = _orientation(image) >= 5
        return Header(image.mode in _GREY_MODES, image.size if on_its_side else image.size[::-1])


def read_picture(file: str | os.PathLike[str], channels: int = 3, at_least: int | None = None) -> Image:
    """A JPEG may come out scaled down, which saves most of the work, to `at_least` pixels on each side."""
    from PIL import Image

    with _naming(file), open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        content = stream.readall()
        header = _plain_jpeg(content)
        if header and 0 < header.size[0] * header.size[1] <= _SMALL_PIXELS:
            # Pillow would take longer to parse this header in Python than to decode the pixels.
            mode = "L" if header.grey else "RGB"
            image = Image.frombytes(mode, header.size[::-1], content, "jpeg", mode, "")
            return image if mode == MODES[channels] else image.convert(MODES[channels])
        image = _open(io.BytesIO(content), len(content))
        if at_least:
            image.draft(None, (2 * at_least, 2 * at_least))  # The margin keeps the result sharp.
        image.load()
        if turn := _TURNS.get(_orientation(image)):
            image = image.transpose(Image.Transpose[turn])
        return in_mode(image, channels)


def in_mode(image: Image, channels: int) -> Image:
    """Transparent parts become white, as a viewer shows them."""
    import numpy as np
    from PIL import Image

    if image.mode[0] in "IF":
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(
                f"its values span [{values.min()}, {values.max()}], which is not in [0, {white}]"
            )
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == MODES[channels]:
        return image
    return (image if image.mode in _GREY_MODES else image.convert("RGB")).convert(MODES[channels])


def as_array(image: Image) -> NDArray[Any]:
    """The pixels as (H, W, C)."""
    import numpy as np

    if image.mode in ("L", "RGB"):
        return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    return np.atleast_3d(np.asarray(image))


class Pictures:
    """Image files, or an array of bytes (N, C, H, W), seen as an array of one given sample shape.

    An image of another size is scaled to cover that shape, and what sticks out on both sides is cut off.
    """

    def __init__(self, items: Sequence[str] | NDArray[Any], shape: Sequence[int]) -> None:
        self.items, self.shape = items, (len(items), *shape)

    def __getitem__(self, indices: NDArray[Any]) -> NDArray[Any]:
        import numpy as np
        from PIL import Image, ImageOps

        _, channels, height, width = self.shape
        pixels = np.empty((len(indices), height, width, channels), np.uint8)
        items = [self.items[index] for index in indices.tolist()]
        ready = _decode_thumbnails(items, channels, (height, width))
        pixels[list(ready)] = np.frombuffer(b"".join(ready.values()), np.uint8).reshape(-1, *pixels.shape[1:])
        for row, item in enumerate(items):
            if row in ready:
                continue
            if isinstance(item, str):
                image = read_picture(item, channels, max(height, width))
            else:
                image = in_mode(
                    Image.fromarray(item[0] if len(item) == 1 else item.transpose(1, 2, 0)), channels
                )
            if image.size != (width, height):
                image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
            pixels[row] = as_array(image)
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))


def _decode_thumbnails(items: Sequence[Any], channels: int, size: tuple[int, int]) -> dict[int, bytes]:
    """The pixels, by position, of those items that are small plain JPEG files and need no fitting.

    Each stage goes through all of them before the next, which takes half the time of a file at a time.
    """
    from PIL import Image

    if size[0] * size[1] > _SMALL_PIXELS:
        return {}
    contents = {}
    for position, item in enumerate(items):
        if isinstance(item, str) and item.lower().endswith(_JPEG_SUFFIXES):
            with open(item, "rb", buffering=0) as stream:  # noqa: PTH123
                contents[position] = stream.read(_SMALL_BYTES)
    wanted, mode, decoded = Header(channels == 1, size), MODES[channels], {}
    canvas = Image.new(mode, size[::-1])
    for position, content in contents.items():
        if len(content) < _SMALL_BYTES and _plain_jpeg(content) == wanted:
            with _naming(items[position]):
                canvas.frombytes(content, "jpeg", mode, "")
            decoded[position] = canvas.tobytes()
    return decoded


def _open(stream: Any, file_size: int) -> Image:
    from PIL import Image, JpegImagePlugin

    stream.seek(0)
    is_jpeg = stream.read(len(_JPEG_MAGIC)) == _JPEG_MAGIC
    stream.seek(0)
    # `Image.open` would refuse the 200-megapixel photos of some phones.
    image = JpegImagePlugin.JpegImageFile(stream) if is_jpeg else Image.open(stream, formats=_FORMATS)
    limit = min(MAX_PIXELS, max(_PIXELS_IN_ANY_FILE, file_size * _MOST_PIXELS_PER_BYTE))
    if image.width * image.height > limit:
        raise ValueError(f"it claims {image.width} x {image.height} pixels; the limit for it is {limit}")
    return image


def _orientation(image: Image) -> int:
    """1 is upright. `ImageOps.exif_transpose` rewrites all the metadata, and fails if any of it is odd."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return orientation if orientation in _TURNS else 1


def _plain_jpeg(content: bytes) -> Header | None:
    """The header of an 8-bit grey or colour JPEG that has no metadata to heed, or None for any other file."""
    header, at, last = None, 2, len(content) - 10 if content.startswith(_JPEG_MAGIC) else 0
    while at <= last and content[at] == 0xFF:
        marker = content[at + 1]
        if marker == _JPEG_SCAN:
            return header
        if marker in _JPEG_FRAMES and not header and content[at + 4] == 8 and content[at + 9] in (1, 3):
            size = content[at + 5] << 8 | content[at + 6], content[at + 7] << 8 | content[at + 8]
            header = Header(content[at + 9] == 1, size)
        elif marker not in _JPEG_PLAIN_SEGMENTS:
            break
        at += 2 + (content[at + 2] << 8 | content[at + 3])
    return None


@contextmanager
def _naming(file: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise a dozen kinds for damaged files.
        unknown = type(error).__name__ == "UnidentifiedImageError"
        raise ValueError(
            f"{file} is not a valid image: {'its format is unknown' if unknown else error}"
        ) from error
