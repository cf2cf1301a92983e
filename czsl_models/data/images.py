"""Pictures as cameras and shops save them, turned into upright 8-bit RGB."""

import hashlib
import io
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE

from czsl_models.data import limits
from czsl_models.data.findings import printable
from czsl_models.errors import InputError

# Named, because Pillow would otherwise hand some files to other programs, such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
TOO_MANY_PIXELS = f"it has more than the limit of {limits.PICTURE_PIXELS:,} pixels"


class PictureError(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)  # both are kept, so that the error can be pickled
        self.path, self.reason = self.args

    def __str__(self) -> str:
        return printable(f"cannot read the picture {self.path}: {self.reason}")


@dataclass(frozen=True)
class Resize:
    size: int
    crop: Literal["whole", "center"]  # squash the whole picture, or scale its shorter side and keep the middle

    def apply(self, picture: Image.Image) -> Image.Image:
        if self.crop == "whole":
            return picture.resize((self.size, self.size), Image.Resampling.BICUBIC)
        # Rounded as torchvision's Resize and CenterCrop round, which CLIP was trained with.
        width, height = (self.size * side // min(picture.size) for side in picture.size)
        if width * height > limits.PICTURE_PIXELS:  # a very thin picture, which must be cropped before it is enlarged
            return ImageOps.fit(picture, (self.size, self.size), Image.Resampling.BICUBIC)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        scaled = picture.resize((width, height), Image.Resampling.BICUBIC)
        return scaled.crop((left, top, left + self.size, top + self.size))


def read_picture(path: Path, digest: str | None = None) -> Image.Image:
    """The picture in a file. Given a digest, refuse any other bytes."""
    content = _read_bytes(path)
    if digest is not None and hashlib.sha256(content).hexdigest() != digest:
        raise PictureError(path, "it has changed since the data was checked. Start again to use the new picture.")
    return decode_picture(path, content)


def check_picture(path: Path) -> str:
    """Prove that a file decodes to its end, and return the digest of its bytes."""
    content = _read_bytes(path)
    decode_picture(path, content, draft=True)
    return hashlib.sha256(content).hexdigest()


def _read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
            raise PictureError(path, "it is not a file")
        if status.st_size > limits.PICTURE_BYTES:
            raise PictureError(path, f"it is larger than the limit of {limits.PICTURE_BYTES:,} bytes")
        return path.read_bytes()
    except FileNotFoundError:
        raise PictureError(path, "the file is missing") from None
    except (OSError, ValueError) as error:
        raise PictureError(path, getattr(error, "strerror", None) or str(error)) from None


def decode_picture(path: Path, content: bytes, draft: bool = False) -> Image.Image:
    try:
        picture = Image.open(io.BytesIO(content), formats=FORMATS)
        if picture.width * picture.height > limits.PICTURE_PIXELS:
            raise Image.DecompressionBombError
        if draft:
            picture.draft(None, (1, 1))  # a JPEG is still read to its end, but at an eighth of its size
        return upright_rgb(picture)
    except UnidentifiedImageError:
        reason = f"it is not in a known format ({', '.join(FORMATS)})" if content else "the file is empty"
    except Image.DecompressionBombError:
        reason = TOO_MANY_PIXELS
    except Exception as error:  # Pillow's decoders raise nearly every type on damaged bytes
        reason = str(error) or type(error).__name__
    raise PictureError(path, reason)


def upright_rgb(picture: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode == "F" or picture.mode.startswith("I"):
        picture = _to_eight_bits(picture)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def _to_eight_bits(picture: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion clips to white."""
    values = np.asarray(picture)
    bits = getattr(picture, "tag_v2", {}).get(BITSPERSAMPLE, (16,))[0]
    if picture.mode == "F" or bits > 16 or values.min() < 0:
        raise ValueError("its 32-bit or signed values have no known white; save it with 8 or 16 bits")
    grey = (values >> (bits - 8)).astype(np.uint8)
    if "transparency" in picture.info:
        grey[values == picture.info["transparency"]] = 255
    return Image.fromarray(grey)
