"""Files that are foreign, cut, damaged or enormous, and the memory that decoding takes."""

import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

import padserve
from padserve.core.letterbox import Letterbox
from padserve.formats.containers import MAX_PARTS, MAX_SCANS
from padserve.formats.pictures import PictureFile
from tests.support import picture_files as files
from tests.support.letterboxes import noise
from tests.support.needs import ROOT, need_program
from tests.support.picture_files import KINDS, chunk, exif, png, sample, save, segment


def run_capped(call, *arguments):
    """Runs a function of this module in 500 MB and 60 s of processor time. Freed memory goes back at once."""
    limits = [need_program("prlimit"), "--data=500000000", "--cpu=60"]
    settings = ["env", "OPENBLAS_NUM_THREADS=1", "MALLOC_MMAP_THRESHOLD_=65536", "NUMPY_MADVISE_HUGEPAGE=0"]
    script = f"from tests.formats.test_bad_pictures import *; {call.__name__}(*sys.argv[1:])"
    command = [*limits, *settings, sys.executable, "-Werror", "-c", script, *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def read(data, **fields):
    return padserve.letterbox(data, 16, backend="cpu", threads=1, **fields)[0]


def test_other_formats_are_refused():
    others = [save(Image.new("RGB", (4, 4)), kind) for kind in ("GIF", "BMP", "TIFF", "PPM")]
    for data in (*others, b"", b"RIFF\0\0\0\0WAVE", b"<svg/>"):
        with pytest.raises(padserve.MalformedBody, match=r"picture\.1 .* is not a JPEG, PNG or WebP"):
            read([sample("PNG L"), data])


@pytest.mark.parametrize("name", KINDS)
def test_a_cut_file_is_refused_unless_all_its_pixels_are_there(name):
    data = sample(name)
    for length in (*range(40), *range(40, len(data) - 30, 29)):
        with pytest.raises(padserve.MalformedBody):
            read(data[:length])
    for length in range(len(data) - 30, len(data)):
        try:
            assert np.array_equal(read(data[:length]), read(data))
        except padserve.MalformedBody:
            continue


def test_a_png_without_its_palette_or_some_rows():
    for data in (png(1, 2, 8, 3, b"\0\1\2"), png(16, 16, 8, 0, b"")):
        with pytest.raises(padserve.MalformedBody):
            read(data)
    read(png(16, 16, 8, 0, (b"\0" + b"\xff" * 16) * 16))


@pytest.mark.parametrize("is_lenient", [False, True])
def test_pixels_that_end_early_are_damage_whatever_pillow_is_set_to(is_lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    row, mark = b"\0" + b"\xff" * 16, b"\0\xa5"
    short = [png(16, 16, 8, 0, row * rows) for rows in (1, 15)] + [png(2, 1, 8, 0, mark), png(2, 4, 8, 6, row)]
    short += [png(16, 16, 8, 0, row * 8 + b"\x09" + row[1:] + row * 7)]  # There is no filter 9.
    # All passes but the last, which has the odd rows, or in one row the odd columns.
    short += [png(3, 1, 8, 0, mark * 2, is_interlaced=True), png(1, 3, 8, 0, mark * 2, is_interlaced=True)]
    for name in KINDS:
        short.append(sample(name, 90, 120)[:-40])
    for data in short:
        with pytest.raises(padserve.MalformedBody, match="damaged or cut"):
            read(data)
    for level in (0, 0xA5, 0x5A):
        assert (read(png(2, 2, 8, 0, bytes([0, level, level]) * 2)) == level).all()


def test_a_jpeg_of_12_bits_is_unsupported_and_not_damaged():
    jpeg = sample("JPEG RGB")
    frame = jpeg.index(b"\xff\xc0")
    for marker, depth, cause in ((0xC1, 12, "12-bit"), (0xC3, 16, "16-bit"), (0xC5, 8, "hierarchical")):
        with pytest.raises(padserve.MalformedBody, match=f"unsupported kind of JPEG file: .*{cause}"):
            read(jpeg[: frame + 1] + bytes([marker, *jpeg[frame + 2 : frame + 4], depth]) + jpeg[frame + 5 :])


def test_enormous_files():
    run_capped(refuse_enormous_files)


def refuse_enormous_files():
    jpeg, lossy, lossless, extended = map(sample, ("JPEG with restarts", "WebP RGB", "WebP RGB, lossless", "WebP RGBA"))
    size, last_scan = jpeg.index(b"\xff\xc2") + 5, jpeg[jpeg.rindex(b"\xff\xda") : -2]
    for data, cause in (
        (png(11_314, 11_314, 8, 2, b""), "pixels"),
        (png(2**31 - 1, 2**31 - 1, 8, 2, b""), "pixels"),
        (jpeg[:size] + struct.pack(">2H", 65_000, 65_000) + jpeg[size + 4 :], "pixels"),
        (lossy[:26] + struct.pack("<2H", 16_383, 16_383) + lossy[30:], "pixels"),
        (lossless[:21] + struct.pack("<I", (1 << 28) - 1) + lossless[25:], "pixels"),
        (extended[:24] + b"\xff\xff\0" * 2 + extended[30:], "pixels"),
        (jpeg[:-2] + segment(0xFE, b"\xff\xd9") + last_scan * MAX_SCANS + jpeg[-2:], "scans"),
        (files.grey_jpeg_in_three_scans(8, 8)[:-2] + last_scan * MAX_SCANS, "scans"),
        (jpeg[:2] + segment(0xFE, b"") * MAX_PARTS + jpeg[2:], "segments"),
        (jpeg[:2] + segment(0xDB, bytes(65_000)) * 20 + jpeg[2:], "tables"),
        (png(1, 1, 8, 0, b"\0\0", before=chunk(b"IDAT") * MAX_PARTS), "chunks"),
    ):
        with pytest.raises(padserve.TooLarge, match=cause):
            read(data)
    # Every entry claims most of the directory as its value, which would be 4 GB if each were read.
    greedy = b"II*\0\x08\0\0\0" + struct.pack("<H", 20_000)
    greedy += b"".join(struct.pack("<2H2I", 1000 + tag, 7, 200_000, 8) for tag in range(20_000))
    for name in ("PNG RGB", "WebP RGB"):
        assert np.array_equal(read(sample(name, exif=greedy)), read(sample(name)))


def test_mutated_files():
    run_capped(read_mutated_files)


def mutate(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice((1, 1, 2, 8))):
        at, length = generator.randrange(generator.choice((40, 200, len(data)))), generator.choice((1, 1, 2, 4, 30))
        new = generator.choice((generator.randbytes(length), bytes(length), b"\xff" * length, b"", data[at:][:99]))
        data[at : at + length] = new
    start = 8
    while data[1:4] == b"PNG" and (end := start + 12 + int.from_bytes(data[start : start + 4])) <= len(data):
        data[start:end], start = chunk(data[start + 4 : start + 8], data[start + 8 : end - 4]), end  # Mends its sum.
    return bytes(data)


def read_mutated_files(count=4000):
    generator, outcomes = random.Random(0), set()
    samples = [sample(name, **more) for name in KINDS for more in ({}, {"exif": exif(6)})]
    for _ in range(int(count)):
        data, draft = mutate(generator.choice(samples), generator), generator.random() < 0.5
        try:
            if PictureFile(data, Letterbox.parse({"size": 16, "draft": draft}), "picture").decoding_bytes < 50e6:
                outcomes.add(read(data, draft=draft).shape)
        except (padserve.MalformedBody, padserve.TooLarge) as error:
            outcomes.add(type(error))
    assert outcomes == {(16, 16, 3), padserve.MalformedBody, padserve.TooLarge}


def test_decoding_bytes_bounds_the_peak(tmp_path):
    large = {name: sample(name, 1200, 1500) for name in KINDS} | {
        "three scans": files.grey_jpeg_in_three_scans(2000, 2000),
        "16 bits": files.deep_png(noise(900, 900, 8).view(np.uint16)),
        "a clear colour": files.deep_png(noise(900, 900, 6).view(np.uint16), before=chunk(b"tRNS", bytes(6))),
        "one row": files.deep_png(np.zeros((1, 1_000_000, 4))),
        "one column": png(2_000_000, 1, 8, 0, bytes(4_000_000)),
        "wide": sample("JPEG CMYK, progressive", 9, 65_000),
        "noise": save(Image.fromarray(noise(1000, 1000, 4)), "WEBP", lossless=True, method=0),
    }
    for name, data in large.items():
        (tmp_path / name).write_bytes(data)
    run_capped(measure_peaks, tmp_path)


def resident_bytes(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measure_peaks(folder):
    for name in KINDS:  # Loads the decoders' code.
        read(sample(name))
    for path in Path(folder).iterdir():
        for draft in (False, True):
            fields = {"size": 100, "draft": draft, "background": 255 if draft else None}
            data, letterbox = path.read_bytes(), Letterbox.parse(fields)
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before, file = resident_bytes("VmRSS"), PictureFile(data, letterbox, "picture")
            file.decode()
            peak = resident_bytes("VmHWM") - before
            assert peak <= file.decoding_bytes, (path.name, draft, peak, file.decoding_bytes)
            assert path.name not in KINDS or file.decoding_bytes < 2 * peak + 16e6, (path.name, draft, peak)
