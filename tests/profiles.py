"""Small ICC profiles and pictures that carry them, made from the standards' published numbers."""

import struct
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

D50 = (0.9642, 1.0, 0.8249)
SRGB_PRIMARIES = (0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)  # as XYZ under D50
P3_PRIMARIES = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)


def fixed(*values):
    return b"".join(struct.pack(">i", round(value * 65536)) for value in values)


def profile(space, tags, connection=b"XYZ "):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(*D50)} | tags
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, content in tags.items():
        table += struct.pack(">4s2I", name, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI4s4s4s12x4s28x", start + len(body), 0x02100000, b"scnr", space, connection, b"acsp")
    return (header + fixed(*D50)).ljust(128, b"\0") + len(tags).to_bytes(4) + table + body


def curve(light):
    return b"curv\0\0\0\0" + len(light).to_bytes(4) + np.rint(light * 65535).astype(">u2").tobytes()


def rgb_profile(primaries):
    levels = np.linspace(0, 1, 64)  # so coarse that it rounds some colours otherwise than Pillow's sRGB
    tone = curve(np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4))
    tags = {}
    for channel, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + fixed(*xyz), channel + b"TRC": tone}
    return profile(b"RGB ", tags)


def grey_inks_profile():
    """A printer on which black ink is black, and any other gives the grey L* = 50, which is 119 in sRGB."""
    lightness = (0 if inks[3] else 128 if any(inks) else 255 for inks in product((0, 1), repeat=4))
    corners = b"".join(bytes([each, 128, 128]) for each in lightness)
    table = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + fixed(*np.eye(3).flat)
    return profile(b"CMYK", {b"A2B0": table + bytes(range(256)) * 4 + corners + bytes(range(256)) * 3}, b"Lab ")


SRGB, DISPLAY_P3, GREY_INKS = rgb_profile(SRGB_PRIMARIES), rgb_profile(P3_PRIMARIES), grey_inks_profile()
LINEAR_GREY = profile(b"GRAY", {b"kTRC": curve(np.array([0.0, 1.0]))})


def cut_out(fill, outline=None, dot=None):
    """A disc on transparency."""
    picture = Image.new("RGBA", (96, 96))
    draw = ImageDraw.Draw(picture)
    draw.ellipse((4, 4, 91, 91), fill, outline)
    if dot:
        draw.rectangle((40, 40, 40 + dot, 40 + dot), "red")
    return picture
