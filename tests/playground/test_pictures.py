"""Pictures: what is drawn, what is saved and what the snippets give must all agree."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import padserve
from tests.playground.pages import (
    MARKUP,
    amounts,
    choose,
    drop,
    enter,
    error_beside,
    paste,
    press,
    save,
    settle,
)
from tests.support.needs import need_program

RANDOM = np.random.default_rng(0)


def noise_file(path, height, width, **options):
    Image.fromarray(RANDOM.integers(0, 256, (height, width, 3), np.uint8)).save(path, **options)
    return path


def assert_saved_and_snippets_give(page, folder, expected):
    need_program("curl")
    output = save(page, "Save .npy", folder)
    for snippet in (None, "curl", "python"):
        if snippet:
            output.unlink()
            paste(page, snippet, folder=folder)
        np.testing.assert_array_equal(np.load(output), expected, strict=True)


@pytest.fixture(scope="module")
def phone_photo(tmp_path_factory):
    """12 million pixels, taken upright."""
    path, exif = tmp_path_factory.mktemp("photos") / "Ann's café $1.JPG", Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RANDOM.integers(0, 256, (30, 40, 3), np.uint8)).resize((4000, 3000)).save(path, exif=exif)
    return path


def test_a_fitted_picture_is_drawn_saved_and_given_by_the_snippets(page, tmp_path):
    path = noise_file(tmp_path / "my noise.png", 5, 7)
    drop(page, path)
    enter(page, sizing="fit", height=9, width=10, mode="constant", value="#ff8001")
    expected = np.full((9, 10, 3), (255, 128, 1), np.uint8)
    expected[2:7, 1:8] = Image.open(path)

    whole, content = (page.locator(f"#result {part}").bounding_box() for part in ("canvas", ".content"))
    place = [content["x"] - whole["x"], content["y"] - whole["y"], content["width"], content["height"]]
    np.testing.assert_allclose(np.array(place) * 10 / whole["width"], [1, 2, 7, 5], atol=0.05)
    png = save(page, "Save PNG", tmp_path)
    assert (png.name, Image.open(png).mode) == ("my noise-padded.png", "RGB")
    np.testing.assert_array_equal(Image.open(png).convert("RGB"), expected)
    assert_saved_and_snippets_give(page, tmp_path, expected)


def test_a_picture_that_the_server_cannot_read_is_converted(page, tmp_path):
    path = noise_file(tmp_path / "old.bmp", 4, 3)
    drop(page, path)
    enter(page, picture_dtype="float64", mode="wrap", **amounts(top=1))
    for name in ("old-rgb.png", "old-rgb-float64.npy"):
        save(page, f"Save {name}", tmp_path)
    expected = np.pad(np.asarray(Image.open(path), "f8"), [(1, 0), (0, 0), (0, 0)], "wrap")
    assert_saved_and_snippets_give(page, tmp_path, expected)

    Image.new("RGBA", (2, 2)).save(tmp_path / "clear.png")
    drop(page, tmp_path / "clear.png")
    enter(page, on_white=True)
    assert (np.load(save(page, "Save .npy", tmp_path)) == 255).all()


def drawn(page):
    read = "c => [c.height, c.width, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, width, levels = page.locator("#result canvas").evaluate(read)
    return np.reshape(levels, (height, width, 4))[..., :3]


def test_a_png_is_what_is_drawn_where_numbers_are_no_levels(page, tmp_path):
    drop(page, noise_file(tmp_path / "noise.png", 2, 3))
    for dtype, value, level in [("float32", -1, 0), ("int16", 300, 255), ("float64", 0.9, 1)]:
        enter(page, picture_dtype=dtype, mode="constant", value=value, **amounts(top=1))
        np.testing.assert_array_equal(Image.open(save(page, "Save PNG", tmp_path)), drawn(page))
        assert (drawn(page)[0] == level).all()


def test_a_letterbox_shows_each_channels_real_range_and_takes_all_as_rgb(page, tmp_path):
    pixels = np.array([[[0, 51, 102], [255, 102, 153]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "two.png")
    drop(page, tmp_path / "two.png")
    ranges = page.locator("#ranges div")
    enter(page, sizing="letterbox", height=1, width=2, letterbox_dtype="float32", mean="0, 0.2, 0.4", std="10, 1, 0.1")
    expected = ["R holds0 to 0.1", "G holds0 to 0.2", "B holds0 to 2"]
    assert [re.sub(r"-?[\d.]+e-\d+", "0", text) for text in ranges.all_text_contents()] == expected
    as_rgb = np.load(save(page, "Save .npy", tmp_path))
    enter(page, bgr=True, layout="chw")
    assert [re.sub(r"-?[\d.]+e-\d+", "0", text) for text in ranges.all_text_contents()] == expected[::-1]
    np.testing.assert_array_equal(np.load(save(page, "Save .npy", tmp_path)), as_rgb.transpose(2, 0, 1)[::-1])
    expect(page.get_by_text("as R, G, B")).to_be_visible()
    enter(page, mean=127.5, std=127.5)
    np.testing.assert_array_equal(drawn(page), pixels)
    expect(ranges.last).to_have_text("R holds-1 to 1")


def test_a_range_does_not_hide_nan(page, tmp_path):
    Image.new("RGB", (2, 2), (7, 7, 7)).save(tmp_path / "grey.png")
    drop(page, tmp_path / "grey.png")
    enter(page, picture_dtype="float32", mode="constant", value="nan", **amounts(left=1))
    expect(page.locator("#ranges div").first).to_have_text("R holds7 to 7, and NaN")


def test_on_a_small_phone_the_ranges_leave_room_for_the_picture(page):
    page.set_viewport_size({"width": 320, "height": 568})
    enter(page, source="picture", sizing="letterbox", letterbox_dtype="float32")
    expect(page.locator("#ranges div")).to_have_count(3)
    assert page.locator("#result canvas").bounding_box()["height"] > 90


def test_a_letterbox_antialiases_and_scales_by_its_short_side(page, tmp_path):
    path = noise_file(tmp_path / "noise.png", 40, 60)
    drop(page, path)
    enter(page, sizing="letterbox", resize="cover", upscale=False, height=8, width=8, short_side=10, antialias=True)
    expect(page.locator("[name=resize]")).to_be_hidden()
    expected = np.asarray(Image.open(path).resize((15, 10), Image.Resampling.BILINEAR))[1:9, 4:12]
    enter(page, align="center_even")
    np.testing.assert_array_equal(drawn(page), expected)


def test_a_letterbox_is_drawn_from_its_real_output(page, tmp_path):
    path, clipped = noise_file(tmp_path / "noise.png", 4, 8), page.locator("#clipped")
    levels, _ = padserve.letterbox(path.read_bytes(), 8, pad_value=114)
    enter(page, source="picture", sizing="letterbox", height=8, width=8, letterbox_dtype="int8")
    choose(page, "picture", path)
    press(page, "Quantize")
    expect(page.get_by_label("Zero point")).to_have_value("-128")
    np.testing.assert_array_equal(np.load(save(page, "Save .npy", tmp_path)), levels.astype(int) - 128)
    expect(clipped).to_be_hidden()
    enter(page, zero_point=0)
    np.testing.assert_array_equal(drawn(page), levels.clip(0, 127))
    expect(clipped).to_be_visible()
    enter(page, quantized=False, letterbox_dtype="float16", bgr=True, layout="chw", mean="0.1, 0.5, 0.7", std=0.25)
    np.testing.assert_array_equal(drawn(page), levels)
    expect(clipped).to_be_hidden()

    enter(page, multiple=2, upscale=False)  # These go with contain alone.
    for resize, point in [("stretch", "(y \u2212 0) / 2"), ("cover", "(x + 4) / 2")]:
        enter(page, resize=resize)
        np.testing.assert_array_equal(drawn(page), padserve.letterbox(path.read_bytes(), 8, resize=resize)[0])
        expect(page.locator("#remark")).to_contain_text(point)


def test_a_webp_that_is_made_white_stays_upright(page, tmp_path):
    pixels, exif = RANDOM.integers(0, 256, (2, 3, 4), np.uint8), Image.Exif()
    pixels[..., 3], exif[0x0112] = [0, 255, 255], 6
    Image.fromarray(pixels).save(tmp_path / "turned.webp", lossless=True, exif=exif)
    expected = np.rot90(np.where(pixels[..., 3:], pixels[..., :3], np.uint8(255)), -1)
    enter(page, source="picture", **amounts())
    choose(page, "picture", tmp_path / "turned.webp")
    enter(page, on_white=True)
    np.testing.assert_array_equal(np.load(save(page, "Save .npy", tmp_path)), expected)
    enter(page, sizing="letterbox", height=3, width=2, layout="chw")
    assert_saved_and_snippets_give(page, tmp_path, expected.transpose(2, 0, 1))


def test_a_phone_photo_is_offered_a_letterbox(page, phone_photo):
    folder, file = phone_photo.parent, phone_photo.read_bytes()
    enter(page, source="picture", sizing="fit")
    choose(page, "picture", phone_photo)
    press(page, "Letterbox it")
    expected, _ = padserve.letterbox(file, 640, pad_value=114)
    png = save(page, "Save PNG", folder)
    np.testing.assert_array_equal(Image.open(png).convert("RGB"), expected)
    png.unlink()
    paste(page, "curl", folder=folder)
    np.testing.assert_array_equal(Image.open(png), expected)

    enter(page, width=320, colour="red", bgr=True, layout="chw", letterbox_dtype="int8", mean="0.5", std="[1, 2, 3]")
    press(page, "Quantize")
    enter(page, zero_point=-3)
    options = {"reverse_channels": True, "layout": "chw", "dtype": "int8", "mean": 0.5, "std": [3, 2, 1]}
    options |= {"pad_value": [0, 0, 255], "quantization": {"scale": 1 / 255, "zero_point": -3}}
    assert_saved_and_snippets_give(page, folder, padserve.letterbox(file, [640, 320], **options)[0])


def test_a_picture_too_large_for_the_tab_is_refused_before_it_is_sent(page, phone_photo):
    enter(page, source="picture", picture_dtype="float64", **amounts())
    sent = []
    page.on("request", lambda request: sent.append(request.method))
    choose(page, "picture", phone_photo)
    expect(error_beside(page, "longest")).to_contain_text("275 MiB as float64")
    assert "POST" not in sent
    press(page, "Shrink it to 2048")
    expect(page.locator("#summary")).to_contain_text("2048 \u00d7 1536 \u00d7 3, float64")


def test_a_bad_drop_is_explained_in_view(page, tmp_path):
    drop(page, tmp_path, onto="#model-title")
    expect(page.locator("#notice")).to_contain_text("is a folder")
    (tmp_path / f"{MARKUP}.pt").write_text("weights")
    drop(page, tmp_path / f"{MARKUP}.pt", onto="#conv-title")
    expect(page.locator("#notice")).to_contain_text(f"“{MARKUP}.pt” is not a picture, a table")
    expect(page.locator("#notice")).to_be_in_viewport()
    expect(page.locator(".error:visible")).to_have_count(0)

    whole = noise_file(tmp_path / "whole.jpg", 99, 99).read_bytes()
    for name, content, words in [("text.png", b"text", "is not a picture"), ("cut.jpg", whole[:-999], "is a damaged")]:
        (tmp_path / name).write_bytes(content)
        drop(page, tmp_path / name, onto="#model-title")
        expect(error_beside(page, "picture")).to_contain_text(f"“{name}” {words}")
        expect(error_beside(page, "picture")).to_be_in_viewport()


def test_a_dropped_preprocessor_config_fills_the_letterbox(page, tmp_path):
    photo, config = noise_file(tmp_path / "noise.png", 30, 50), tmp_path / "preprocessor_config.json"
    drop(page, photo)
    enter(page, sizing="letterbox", bgr=True, resize="stretch", quantized=True)
    for processor in [
        {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 16}, "crop_size": 12},
        {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 18, "longest_edge": 24}},
    ]:
        config.write_text(json.dumps(processor))
        drop(page, config, onto=".drop:has([name=picture])")
        expect(page.locator("#pad .origin")).to_contain_text(config.name)
        settle(page)
        expected, _ = padserve.letterbox(photo.read_bytes(), **padserve.preprocessor(config))
        np.testing.assert_array_equal(np.load(save(page, "Save .npy", tmp_path)), expected, strict=True)
    config.write_text('{"image_processor_type": "OddImageProcessor"}')
    drop(page, config)
    expect(error_beside(page, "model")).to_contain_text("OddImageProcessor")
