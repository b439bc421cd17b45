"""The one image reader, for training and prediction alike."""

import io
import os
import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from mmx.errors import MmxError, describe
from mmx.files import PathLike, shown
from mmx.plugins import ImageDecoder
from mmx.plugins.manager import declared, resolve

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".pgm", ".ppm"}
MAX_PIXELS = 175_000_000
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATION_TAG = 0x0112

# Pillow warns from half of MAX_PIXELS up.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


class BrokenImageError(MmxError):
    def __init__(self, path: PathLike, cause: str) -> None:
        self.cause = f"can't be read as an image ({cause}). Replace or remove it."
        super().__init__(f"{shown(path)}: {self.cause}")


@cache
def _plugin_decoder(suffix: str) -> ImageDecoder | None:
    return next((item for item in declared(ImageDecoder).values() if re.fullmatch(item.suffix, suffix)), None)


def is_image(name: str) -> bool:
    suffix = name[name.rfind(".") :].lower()
    return suffix in SUFFIXES or _plugin_decoder(suffix) is not None


def read_image(path: PathLike) -> np.ndarray:
    """The upright image as (height, width, planes), in the file's own depth: uint8, uint16, float32 and so on.

    Grey has one plane, colour three (RGB) and complex radar two (magnitude, phase). Transparency becomes white.
    """
    return decode_image(read_bytes(path), path)


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise BrokenImageError(path, error.strerror or describe(error)) from None


def decode_image(content: bytes, path: PathLike) -> np.ndarray:
    decoder = _plugin_decoder(os.path.splitext(path)[1].lower())
    decode = resolve(decoder) if decoder else _decode_tiff if content.startswith(_TIFF_MAGIC) else _decode_with_pillow
    try:
        pixels = np.atleast_3d(decode(content))
    except UnidentifiedImageError:
        raise BrokenImageError(path, "not in a known image format" if content else "the file is empty") from None
    except Image.DecompressionBombError:
        raise BrokenImageError(path, f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Decoders raise all kinds on damaged files.
        raise BrokenImageError(path, str(error) or describe(error)) from None
    if pixels.dtype.kind == "f":
        # NaN marks "no data" in radar and satellite products.
        return np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    return pixels


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _decode_with_pillow(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS) as image:
        _check_size(*image.size)
        if image.format == "PNG" and content[24] == 16:
            # Pillow would cut 16-bit colour to 8 bits.
            from imagecodecs import png_decode

            pixels = np.atleast_3d(png_decode(content))
            pixels = _on_white(pixels) if pixels.shape[2] in (2, 4) else pixels
        else:
            pixels = _pillow_pixels(image)
        # Pillow turns a TIFF as it loads it, and clears the tag.
        return _upright(pixels, image.getexif().get(_ORIENTATION_TAG, 1))


def _pillow_pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "I":  # A 16-bit PGM.
        return np.asarray(image).astype(np.uint16)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        return _on_white(np.asarray(image.convert(mode + "A")))
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_tiff(content: bytes) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth, page.imagelength)
        if page.bitspersample <= 8:
            return _decode_with_pillow(content)
        if page.samplesperpixel > 4:
            raise ValueError(f"it has {page.samplesperpixel} bands, and mmx reads up to 4")
        pixels = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray())
        if pixels.dtype.kind == "c":
            pixels = np.dstack([np.abs(pixels), np.angle(pixels) % (2 * np.pi)])
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            ink = 1 - pixels / np.float32(full_scale(pixels))
            pixels = (ink[..., :3] * ink[..., 3:] * full_scale(pixels)).astype(pixels.dtype)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = ~pixels
        elif page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            pixels = _on_white(pixels)
        return _upright(pixels[..., :3], page.tags.valueof(_ORIENTATION_TAG, 1))


def full_scale(pixels: np.ndarray) -> int:
    """The value that stands for white: the top of an integer type's range, and 1 for floats."""
    return 1 if pixels.dtype.kind == "f" else int(np.iinfo(pixels.dtype).max)


def _on_white(pixels: np.ndarray) -> np.ndarray:
    colour, alpha, white = pixels[..., :-1], pixels[..., -1:], full_scale(pixels)
    if alpha.min() == white:
        return colour
    opacity = alpha / np.float32(white)
    blend = colour * opacity + white * (1 - opacity)
    return (blend if pixels.dtype.kind == "f" else blend.round()).astype(pixels.dtype)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
