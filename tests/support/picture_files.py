"""Picture files of each kind, made on the spot."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from tests.support.letterboxes import noise

KINDS = {
    **{f"PNG {mode}": ("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    "PNG with a clear colour": ("PNG", "P", {"transparency": 3}),
    "PNG of 2 bits": ("PNG", "P", {"bits": 2}),
    **{f"JPEG {mode}": ("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")},
    **{
        f"JPEG {mode}, progressive": ("JPEG", mode, {"progressive": True, "subsampling": 0}) for mode in ("RGB", "CMYK")
    },
    "JPEG with restarts": ("JPEG", "RGB", {"restart_marker_blocks": 1, "progressive": True}),
    "JPEG without YCbCr": ("JPEG", "RGB", {"keep_rgb": True}),
    **{f"WebP {mode}": ("WEBP", mode, {"method": 0}) for mode in ("RGB", "RGBA")},
    **{f"WebP {mode}, lossless": ("WEBP", mode, {"lossless": True, "method": 0}) for mode in ("RGB", "RGBA")},
}


def save(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sample(name, height=37, width=50, **more):
    kind, mode, options = KINDS[name]
    image = Image.fromarray(noise(10, 13, 4))
    image = (image if "A" in mode else image.convert("RGB")).convert(mode)
    return save(image.resize((width, height)), kind, **options, **more)


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(height, width, depth, colour_type, rows, before=b"", after=b"", is_interlaced=False):
    """`rows` are as the stream holds them, each after its filter's byte."""
    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, depth, colour_type, 0, 0, is_interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", zlib.compress(rows, 1)) + after + chunk(b"IEND")


def deep_png(samples, **more):
    """Of 16 bits, which Pillow cannot write in colour."""
    height, width, channels = samples.shape
    rows = np.pad(samples.astype(">u2").reshape(height, -1).view(np.uint8), ((0, 0), (1, 0)))
    return png(height, width, 16, (0, 4, 2, 6)[channels - 1], rows.tobytes(), **more)


def segment(marker, body):
    return struct.pack(">2BH", 0xFF, marker, len(body) + 2) + body


def exif(orientation, order="<"):
    start = b"Exif\0\0" + (b"II" if order == "<" else b"MM")
    return start + struct.pack(order + "HIH2HI2HI", 42, 8, 1, 0x0112, 3, 1, orientation, 0, 0)


def grey_jpeg_in_three_scans(height, width):
    """Not progressive, with a scan for each component. Each table has one code, and every coefficient is 0."""
    frame = struct.pack(">B2HB", 8, height, width, 3) + b"\1\x11\0\2\x11\0\3\x11\0"
    tables = b"".join(segment(0xC4, bytes([kind, 1]) + bytes(16)) for kind in (0, 0x10))
    blocks = bytes((height + 7) // 8 * ((width + 7) // 8) // 4 + 1)
    scans = b"".join(segment(0xDA, bytes([1, component, 0, 0, 63, 0])) + blocks for component in (1, 2, 3))
    return b"\xff\xd8" + segment(0xDB, b"\0" + b"\1" * 64) + segment(0xC0, frame) + tables + scans + b"\xff\xd9"


def lossless_grey_jpeg(height, width):
    """Every difference is 0, so every level is 128."""
    frame = segment(0xC3, struct.pack(">B2HB", 8, height, width, 1) + b"\1\x11\0")
    scan = segment(0xDA, b"\1\1\0\1\0\0") + bytes(height * width // 8 + 1)
    return b"\xff\xd8" + frame + segment(0xC4, b"\0\1" + bytes(16)) + scan + b"\xff\xd9"
