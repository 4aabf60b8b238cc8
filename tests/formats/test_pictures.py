"""Sound files come out as a viewer shows them."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import padserve
from padserve.backends.progress import Progress, StoppedError
from padserve.core.letterbox import Letterbox
from padserve.formats.pictures import PictureFile, encode_picture
from tests.support import picture_files as files
from tests.support.letterboxes import noise
from tests.support.picture_files import KINDS, chunk, exif, png, sample, save, segment


def read(data, **fields):
    return padserve.letterbox(data, 4096, upscale=False, multiple=1, **fields)[0]


def as_shown(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA"))[..., :3]


@pytest.mark.parametrize("name", KINDS)
def test_each_kind(name, backend):
    for data in (sample(name), sample(name, 1, 1), sample(name, 260, 301)):
        assert np.array_equal(read(data), as_shown(data))
        scaled = padserve.letterbox(data, 23, backend=backend)[0]
        assert np.array_equal(scaled, padserve.letterbox(as_shown(data), 23)[0])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_samples_of_16_bits_keep_their_high_byte(channels):
    samples = noise(9, 11, 2 * channels).view(np.uint16)
    assert np.array_equal(read(files.deep_png(samples)), samples[..., [0, 1, 2] if channels > 2 else [0] * 3] >> 8)


def laid_over(image, background):
    colours = np.asarray(image.convert("RGBA")).astype(float)
    alpha = colours[..., 3:] / 255
    return np.round(colours[..., :3] * alpha + np.array(background) * (1 - alpha))


@pytest.mark.parametrize("name", KINDS)
def test_transparency_is_laid_over_the_background(name):
    data = sample(name, 150, 130)
    for background in (255, [10, 200, 90]):
        assert np.array_equal(read(data, background=background), laid_over(Image.open(io.BytesIO(data)), background))
    assert np.array_equal(
        read(data, background=[1, 2, 3], reverse_channels=True)[..., ::-1], read(data, background=[1, 2, 3])
    )


def test_black_ink_on_a_clear_ground():
    data = save(Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], np.uint8)), "PNG")
    assert read(data)[0, :, 0].tolist() == [0, 0, 0]
    assert read(data, background=255)[0, :, 0].tolist() == [255, 0, 204]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "clear", "opaque"),
    [
        (1, 0, b"\x80", b"\0\1", [0] * 3),
        (2, 0, b"\x90", b"\0\2", [85] * 3),
        (8, 0, b"\7\x08", b"\0\7", [8] * 3),
        (16, 0, b"\7\1\7\2", b"\7\1", [7] * 3),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\3", [1, 2, 4]),
        (16, 2, b"\1\5\2\6\3\7\1\5\2\6\3\x08", b"\1\5\2\6\3\7", [1, 2, 3]),
    ],
)
def test_a_clear_colour_is_known_by_all_its_bits(depth, colour_type, row, clear, opaque):
    data = png(1, 2, depth, colour_type, b"\0" + row, before=chunk(b"tRNS", clear))
    assert read(data, background=[200, 100, 50]).tolist() == [[[200, 100, 50], opaque]]
    assert read(data)[0, 0].tolist() != [200, 100, 50]


def test_a_webp_of_28_bytes():
    # A lossless picture of 3 x 2 whose five codes have one symbol each, so that its pixels take no bits.
    fields = [(0x2F, 8), (2, 14), (1, 14), (0, 7), *[(1, 1), (0, 2), (1, 1)] * 4, (1, 1), (0, 3)]
    bits = "".join(f"{value:0{count}b}"[::-1] for value, count in fields)
    stream = int(bits[::-1], 2).to_bytes(8, "little")
    data = b"RIFF\x14\0\0\0WEBPVP8L\x08\0\0\0" + stream
    assert len(data) == 28
    assert np.array_equal(read(data), np.ones((2, 3, 3)))


@pytest.mark.parametrize("name", KINDS)
def test_an_image_is_its_array_or_else_read_as_its_file(name):
    data = sample(name)
    image = Image.open(io.BytesIO(data))
    for fields in ({}, {"background": [9, 99, 199]}):
        is_array = image.mode in ("L", "RGB", "RGBA") and not (fields and image.has_transparency_data)
        expected = np.asarray(image) if is_array else read(data, **fields)
        assert np.array_equal(read(image, **fields), expected)
    assert read(Image.open(io.BytesIO(sample(name, exif=exif(6))))).shape[:2] == (37, 50)


def test_images_of_rare_modes():
    samples, colours = noise(9, 11, 2).view(np.uint16)[..., 0], Image.fromarray(noise(9, 11, 4))
    for array in (samples, samples.astype(">u2")):
        assert np.array_equal(read(Image.fromarray(array)), np.dstack([samples >> 8] * 3))
    for mode in ("YCbCr", "HSV", "RGBX"):
        image = colours.convert("RGB").convert(mode)
        assert np.array_equal(read(image), image.convert("RGB"))
    for image in (colours.convert("RGBa"), colours.convert("RGB").convert("P").convert("PA"), colours.quantize(9)):
        assert np.array_equal(read(image, background=77), laid_over(image, 77))
    assert read(colours.convert("LA").convert("La")).shape == (9, 11, 3)
    for mode in "IF":
        with pytest.raises(padserve.InvalidRequest, match=f"mode {mode}, whose numbers have no range"):
            read(Image.new(mode, (4, 4), 200))


def test_the_background_lies_under_any_image():
    clear = [Image.new("RGBA", (4, 4)), Image.new("LA", (4, 4))]
    for mode, colour in (("L", 0), ("RGB", (0, 0, 0)), ("P", 0), ("I;16", 0), ("1", 0)):
        clear.append(Image.new(mode, (4, 4)))
        clear[-1].info["transparency"] = colour
    for image in clear:
        assert read(image, background=255).tolist() == [[[255] * 3] * 4] * 4
    assert not np.asarray(clear[0]).any()
    with pytest.raises(padserve.InvalidRequest, match=r"Image\.fromarray"):
        read(np.asarray(clear[0]), background=255)


def test_grey_and_rgba_images_become_rgb_where_the_fields_list_three_channels():
    for image in (Image.fromarray(noise(5, 7)), Image.fromarray(noise(5, 7, 4))):
        assert np.array_equal(read(image, pad_value=[1, 2, 3]), image.convert("RGB"))


def test_images_however_pillow_stores_them():
    in_several_blocks = Image.fromarray(noise(9, 11, 3)).resize((2100, 2100), Image.Resampling.NEAREST)
    over_a_buffer = Image.frombuffer("RGBA", (5, 4), noise(4, 8, 4), "raw", "RGBA", 32, -1)
    for image in (in_several_blocks, over_a_buffer):
        assert np.array_equal(padserve.letterbox(image, 64)[0], padserve.letterbox(np.asarray(image), 64)[0])
    with pytest.raises(padserve.InvalidRequest, match="no length 0"):
        read(Image.new("RGB", (0, 3)))


def test_regions_of_a_file_are_never_drafted():
    data, fields = sample("JPEG RGB", 301, 403, exif=exif(6)), {"size": 16, "regions": [[10, 300, 90, 400]]}
    expected = padserve.letterbox(as_shown(data)[300:400, 10:90], 16)[0]
    assert np.array_equal(padserve.letterbox(data, **fields, draft=True)[0][0], expected)


def test_inks_show_as_their_colours():
    for inks, colour in (((255, 0, 0, 0), (0, 255, 255)), ((0, 0, 0, 255), (0, 0, 0)), ((0, 0, 0, 0), (255,) * 3)):
        assert np.abs(read(save(Image.new("CMYK", (8, 8), inks), "JPEG")) - np.array(colour)).max() <= 2


def test_rare_layouts():
    assert read(png(2, 2, 8, 0, b"\0\1\0\2\0\3\4", is_interlaced=True))[..., 0].tolist() == [[1, 2], [3, 4]]
    assert read(png(1, 4, 2, 0, b"\0\x1b"))[..., 1].tolist() == [[0, 85, 170, 255]]
    assert np.array_equal(read(files.grey_jpeg_in_three_scans(20, 30)), np.full((20, 30, 3), 128))


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "MPO"])
def test_the_first_of_several_pictures(kind):
    first, second = (Image.fromarray(noise(20, 30, 3, seed=seed)) for seed in (1, 2))
    data = save(first, kind, save_all=True, append_images=[second])
    assert np.array_equal(read(data), as_shown(data))


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("name", ["JPEG RGB", "JPEG L", "PNG P", "WebP RGB"])
def test_orientations(name, orientation):
    for order in "<>":
        data = sample(name, exif=exif(orientation, order))
        assert np.array_equal(read(data), as_shown(data))
        assert padserve.letterbox(data, 8)[1].source_shape == ([50, 37] if 5 <= orientation <= 8 else [37, 50])


def test_orientation_after_the_pixels():
    assert read(png(1, 2, 8, 0, b"\0\1\2", after=chunk(b"eXIf", exif(6)[6:])))[..., 0].tolist() == [[1], [2]]


def test_what_surrounds_the_pixels_changes_nothing():
    jpeg, plain = sample("JPEG RGB, progressive"), sample("PNG RGB")
    extras = [segment(0xE1, exif(6)[:length]) for length in range(6, 26)]
    extras += [segment(0xFE, b"\xff\xda" * 999 + b"\xff\xd9"), segment(0xE2, b"ICC_PROFILE\0"), b"\xff" * 9]
    for data in (*(jpeg[:2] + extra + jpeg[2:] for extra in extras), jpeg + b"\xff\xda\0\2" * 999):
        assert np.array_equal(read(data), as_shown(jpeg))
    for extra in (
        chunk(b"iCCP", b"large\0\0" + zlib.compress(bytes(3 << 20))),
        chunk(b"tEXt", b"a\0b")[:-4] + bytes(4),
    ):
        assert np.array_equal(read(plain[:33] + extra + plain[33:] + b"more"), as_shown(plain))


def test_files_in_any_buffer_and_beside_pixels():
    data = sample("WebP RGB")
    batch, _ = padserve.letterbox([data, bytearray(data), memoryview(b"ab" + data)[2:], as_shown(data)], 20)
    assert (batch == batch[3]).all()


@pytest.mark.parametrize(("orientation", "decoded"), [(1, (76, 101, 3)), (6, (51, 38, 3))])
def test_a_draft_is_small_and_keeps_the_geometry(orientation, decoded):
    data, fields = sample("JPEG RGB", 301, 403, exif=exif(orientation)), {"size": [48, 90]}
    assert PictureFile(data, Letterbox.parse({**fields, "draft": True}), "picture").decode()[0].shape == decoded
    (drafted, placed), (exact, placed_exactly) = (padserve.letterbox(data, **fields, draft=d) for d in (True, False))
    assert placed == placed_exactly
    assert np.abs(drafted.astype(int) - exact).mean() < 8


def test_a_draft_of_what_cannot_shrink():
    for data in (sample("PNG RGB"), sample("WebP RGB"), files.lossless_grey_jpeg(400, 4000)):
        assert np.array_equal(padserve.letterbox(data, 9, draft=True)[0], padserve.letterbox(data, 9)[0])


def test_decoding_can_be_stopped():
    file, progress = PictureFile(sample("JPEG RGB"), Letterbox.parse({"size": 8}), "picture"), Progress()
    with pytest.raises(StoppedError):
        progress.follow(lambda: (progress.stop(), file.decode()))


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 1), (5, 6, 2), (5, 6, 3), (5, 6, 4)])
def test_encoding(shape):
    pixels = noise(*shape)
    assert np.array_equal(np.asarray(Image.open(io.BytesIO(encode_picture(pixels)))).reshape(shape), pixels)
