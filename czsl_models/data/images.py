"""Pictures as cameras and shops save them, or as arrays, turned into upright 8-bit sRGB."""

import io
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE

from czsl_models.config import Resample
from czsl_models.data import size_limits
from czsl_models.data.colours import in_bands, opaque_srgb
from czsl_models.data.findings import printable
from czsl_models.errors import InputError

# Named, because Pillow would otherwise hand some files to other programs, such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
SMALLEST_DRAFT = 200  # pixels on the shorter side; a smaller draft of a JPEG gives too inexact a thumbnail
MISSING = "the file is missing"
LFS_POINTER = b"version https://git-lfs"
LFS_REASON = "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
DIM = (
    "these 16-bit pictures use under a quarter of their range, and are nearly black. Scale them to 8 or to 16 full bits"
)
TOO_MANY_PIXELS = f"it has more than the limit of {size_limits.PICTURE_PIXELS:,} pixels"

if Image.MAX_IMAGE_PIXELS:  # raise Pillow's own limit to ours, so that it does not warn
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, size_limits.PICTURE_PIXELS)

CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
GREY_AND_ALPHA = 2


class PictureError(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)  # both are kept, so that the error can be pickled
        self.path, self.reason = self.args

    def __str__(self) -> str:
        return printable(f"cannot read the picture {self.path}: {self.reason}")


@dataclass(frozen=True)
class Resize:
    """How a picture is brought to the square that a backbone reads."""

    size: int
    crop: Literal["whole", "center", "imagenet"]
    resample: Resample = "bicubic"

    @property
    def shorter_side(self) -> int | None:
        """The length of the shorter side before the centre crop. None if the whole picture is resized to a square."""
        return {"whole": None, "center": self.size, "imagenet": self.size * 256 // 224}[self.crop]

    def apply(self, picture: Image.Image) -> Image.Image:
        resample = Image.Resampling[self.resample.upper()]
        shorter = self.shorter_side
        if not shorter:
            return picture.resize((self.size, self.size), resample)
        # Rounded as torchvision's Resize and CenterCrop round, which CLIP was trained with.
        width, height = (shorter * side // min(picture.size) for side in picture.size)
        if width * height > size_limits.PICTURE_PIXELS:
            # A very thin picture must be cropped before it is enlarged.
            return self.apply(ImageOps.fit(picture, (shorter, shorter), resample))
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        scaled = picture.resize((width, height), resample)
        return scaled.crop((left, top, left + self.size, top + self.size))


def read_picture(path: Path) -> Image.Image:
    return decode_picture(path, read_bytes(path))


def is_dim(content: bytes, decoded: Image.Image) -> bool:
    """Whether a file has 16 bits and uses few of them, as the 10 or 12 bits of a sensor do."""
    if np.max(decoded.getextrema()) >= 64:
        return False
    with open_picture(content) as stored:  # Pillow reads 16-bit colour as 8 bits, and only its tiles tell
        return stored.mode.startswith("I") or any(re.search(";16[BLN]", str(tile.args)) for tile in stored.tile)


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
            raise PictureError(path, "it is not a file")
        if status.st_size > size_limits.PICTURE_BYTES:
            raise PictureError(path, f"it is larger than the limit of {size_limits.PICTURE_BYTES:,} bytes")
        return path.read_bytes()
    except FileNotFoundError:
        raise PictureError(path, MISSING) from None
    except (OSError, ValueError) as error:
        raise PictureError(path, getattr(error, "strerror", None) or str(error)) from None


def open_picture(content: bytes) -> ImageFile:
    may_be_heif = content[4:8] == b"ftyp" and content[8:11] != b"avi"
    if not may_be_heif:
        return Image.open(io.BytesIO(content), formats=FORMATS[:-1])
    register_heif_opener()  # only when needed, since it changes what Pillow opens in the whole process
    return Image.open(io.BytesIO(content), formats=("AVIF", "HEIF"))  # some files of the two begin alike


def decode_picture(path: Path, content: bytes, draft: bool = False) -> Image.Image:
    """A file's picture, upright and in 8-bit sRGB.

    Args:
        path: Names the file in an error.
        content: The file's bytes.
        draft: Whether a JPEG may be scaled down to `SMALLEST_DRAFT`. It is still read to its end.

    Raises:
        PictureError: If the bytes are not a whole picture in a known format.
    """
    _, picture = open_and_decode(path, content, draft)
    return picture


def open_and_decode(path: Path, content: bytes, draft: bool) -> tuple[ImageFile, Image.Image]:
    """The opened file, which knows its format and compression, and the result of `decode_picture`."""
    if content.startswith(LFS_POINTER):
        raise PictureError(path, LFS_REASON)
    if not content:
        raise PictureError(path, "the file is empty")
    with _naming_faults(path):
        opened = open_picture(content)
        _check_size(opened)
        picture = _drafted(opened) if draft else opened
        ImageOps.exif_transpose(picture, in_place=True)
        return opened, _srgb(picture, _bits(picture))


def _drafted(opened: ImageFile) -> Image.Image:
    """A JPEG at the least of its decoder's scales that keeps `SMALLEST_DRAFT`. Other formats have no such scales."""
    scaled = opened.draft(None, (SMALLEST_DRAFT, SMALLEST_DRAFT))
    if not scaled:
        return opened
    _, box = scaled  # which leaves out any padding in the last row and column
    return opened.resize(opened.size, Image.Resampling.BILINEAR, box=box)


def convert_picture(name: str, picture: Image.Image) -> Image.Image:
    """`decode_picture` for a Pillow image, which is not changed. `name` stands for it in an error."""
    with _naming_faults(Path(name)):
        _check_size(picture)
        return _srgb(ImageOps.exif_transpose(picture), _bits(picture))


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise PictureError(path, f"it is not in a known format ({', '.join(FORMATS)})") from None
    except Image.DecompressionBombError:
        raise PictureError(path, TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's decoders raise nearly every type on damaged bytes
        raise PictureError(path, str(error).strip() or type(error).__name__) from None


def _check_size(picture: Image.Image) -> None:
    if picture.width * picture.height > size_limits.PICTURE_PIXELS:
        raise Image.DecompressionBombError
    if not picture.width * picture.height:
        raise ValueError("it has no pixels")


def _srgb(picture: Image.Image, bits: int) -> Image.Image:
    profile = picture.info.get("icc_profile")
    if picture.mode == "F" or picture.mode.startswith("I"):
        picture = in_bands(picture, lambda band: _to_eight_bits(band, bits))
    elif picture.mode == "La":  # premultiplied grey, which Pillow converts to nothing else
        picture = picture.convert("LA")
    picture = opaque_srgb(picture, profile)
    picture.info = {}  # so that converting it again changes nothing
    return picture


def _bits(picture: Image.Image) -> int:
    """The bits that a file gives each grey value. Pillow holds a 16-bit PGM in 32 bits, and a 12-bit TIFF in 16."""
    usual = 16 if picture.mode.startswith("I;16") or picture.format == "PPM" else 32
    return int(getattr(picture, "tag_v2", {}).get(BITSPERSAMPLE, (usual,))[0])


def _to_eight_bits(picture: Image.Image, bits: int) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion clips to white."""
    values = np.asarray(picture)
    if picture.mode == "F" or bits > 16 or values.min() < 0:
        raise ValueError("its 32-bit or signed values have no known white; save it with 8 or 16 bits")
    grey = (values >> (bits - 8)).astype(np.uint8)
    if "transparency" in picture.info:
        grey = np.dstack([grey, (values != picture.info["transparency"]) * np.uint8(255)])
    return Image.fromarray(grey)


def picture_from_array(array: np.ndarray, from_tensor: bool = False) -> Image.Image:
    """Make a picture from [H, W], [H, W, C] or [C, H, W], holding uint8, uint16, bool or floats from 0 to 1.

    If the channels could be first or last, a NumPy array is read as channels last, and a tensor is refused.
    """
    if array.ndim not in (2, 3) or not array.size:
        advice = " Give a batch as predict(batch), and not within a list." if array.ndim == 4 else ""
        raise InputError(f"an array of shape {array.shape} is not a picture: give [H, W] or [H, W, 3 or 4].{advice}")
    pixels = _as_uint8(array if array.ndim == 2 else _channels_last(array, from_tensor))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _channels_last(array: np.ndarray, from_tensor: bool) -> np.ndarray:
    ends = array.shape[0], array.shape[2]
    may_be_first, may_be_last = (length in CHANNELS for length in ends)
    if not (may_be_first or may_be_last):
        may_be_first, may_be_last = (length == GREY_AND_ALPHA for length in ends)
    if not (may_be_first or may_be_last):
        raise InputError(f"an array of shape {array.shape} is not a picture: it must have 1 to 4 channels")
    if may_be_first and may_be_last and from_tensor:
        raise InputError(
            f"a tensor of shape {array.shape} could have its channels first or last. Give a NumPy array [H, W, C]."
        )
    return array if may_be_last else array.transpose(1, 2, 0)


def _as_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:  # in either byte order
        return np.asarray(array >> 8, np.uint8)
    if array.dtype.kind not in "fb":
        raise InputError(f"a picture of {array.dtype} has no known range of values. Give uint8, or floats from 0 to 1.")
    low, high = array.min(), array.max()
    if not 0 <= low <= high <= 1:  # also true of NaN
        raise InputError(
            f"a picture of floats must lie from 0 to 1, and this one lies from {low:g} to {high:g}. "
            "Give it as uint8, or divided by 255, and not normalised."
        )
    pixels: np.ndarray = np.rint(array.astype(np.float32) * 255).astype(np.uint8)
    return pixels
