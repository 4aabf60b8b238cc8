import io
import json

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.browser.pages import (
    KEY,
    PHONE,
    PREFIX,
    amounts,
    cells,
    drop,
    enter,
    error_beside,
    overflow,
    paste,
    settle,
)
from tests.models import onnx_files
from tests.support.needs import need_program

MARKUP = "<img src=x>"


def test_shows_a_result_at_once_and_follows_the_keyboard(page):
    settle(page)
    shown = [[int(cell.strip("[]")) for cell in row.split()] for row in cells(page)]
    assert shown == np.pad(np.arange(1, 13).reshape(3, 4), [(2, 2), (3, 3)], "reflect").tolist()
    expect(page.locator("#timings dt")).to_have_text(["backend", "decode", "queue", "kernel", "round trip"])
    assert page.evaluate("[...document.querySelectorAll('input, select, textarea')].every(c => c.labels.length)")

    page.get_by_label("Rows").fill("1 2")
    page.keyboard.press("Tab")
    for amount in "1003":
        page.keyboard.press("Tab")
        page.keyboard.type(amount)
    page.get_by_role("combobox", name="Mode", exact=True).select_option("wrap")
    page.get_by_label("Backend").select_option("reference")
    settle(page)
    assert cells(page) == ["1 2 1 2 1", "[1] [2] 1 2 1"]
    expect(page.locator("#timings dd").first).to_have_text("reference (numpy)")


def test_reads_a_matrix_as_people_type_it(page):
    spellings = [
        "1 -2\r\n0.5 40\r\n",
        " 1,\t-2,\n\n.5, 4e1",
        "[1 -2; 0.5 40]",
        "[[1, -2], [0.5,\n 040]]",
        "[+1, \u22122],\n[0.50, 40]",
        "array([[ 1. , -2. ],\n       [ 0.5, 40. ]], dtype=float32)",
        "{{1, -2}, {0.5, 40}}",
    ]
    for spelling in spellings:
        enter(page, matrix=spelling, **amounts())
        assert cells(page) == ["[1] [-2]", "[0.5] [40]"], spelling


def test_fits_and_crops(page):
    enter(page, matrix="1 2 3 4", sizing="fit", height=3, width=2, crop=True, mode="constant", value=7)
    assert cells(page) == ["7 7", "[2] [3]", "7 7"]
    enter(page, height="", width="", multiple=3, align="end")
    assert cells(page) == ["7 7 7 7 7 7", "7 7 7 7 7 7", "7 7 [1] [2] [3] [4]"]
    enter(page, sizing="paddings", **amounts(left=-5, right=2))
    assert cells(page) == ["7"]


def test_numbers_keep_every_digit_on_the_page_and_in_its_snippets(page):
    need_program("curl")
    big, biggest = 2**53 + 1, 2**64 - 1
    enter(page, matrix=f"{big} 1", dtype="uint64", mode="constant", value=str(biggest), **amounts(left=1))
    assert cells(page) == [f"{biggest} [{big}] [1]"]
    assert json.loads(paste(page, "curl"))["tensor"]["data"] == [biggest, big, 1]
    assert paste(page, "python", "print(y.tolist())") == str([[biggest, big, 1]])

    enter(page, matrix="nan -0 0.1", dtype="float32", value="-inf")
    assert cells(page) == ["-Infinity [NaN] [-0] [0.1]"]
    assert paste(page, "python", "print(*y[0])") == "-inf nan -0.0 0.1"


def test_lists_each_dialect_and_those_that_refuse(page):
    enter(page, **amounts(1, 2, 0, 3))
    pairs = "[[1, 2], [0, 3]]"
    expect(page.locator("#dialects th")).to_have_text(["numpy", "tflite", "armnn", "acl", "onnx", "torch"])
    expect(page.locator("#dialects code")).to_have_text(
        [*[pairs] * 3, "[[0, 3], [1, 2]]", "[1, 0, 2, 3]", "[0, 3, 1, 2]"]
    )
    expect(page.locator("#dialects .error")).to_have_count(0)
    enter(page, top=-1, mode="edge")
    expect(page.locator("#dialects tr:has(.error) th")).to_have_text(["tflite", "armnn", "acl"])


def test_errors_appear_beside_their_field(page):
    good = {"matrix": "1 2", "dtype": "uint8", "mode": "constant", "value": "", "sizing": "paddings", **amounts()}
    for name, fields, words in [
        ("matrix", {"matrix": "1 2\n3"}, "row 2 has length 1"),
        ("matrix", {"matrix": "1,,2"}, "missing"),
        ("matrix", {"matrix": "<b>1</b>"}, '"<b>1</b>" is not a number'),
        ("matrix", {"matrix": "1 300"}, "does not fit uint8"),
        ("value", {"value": -1}, "uint8"),
        ("top", {"top": 1.5}, "whole numbers"),
        ("top", {"top": 100_000}, "too large for this page"),
        ("top", {"top": 10**10}, "past the limit"),
        ("width", {"sizing": "fit", "width": 1}, "past its target"),
    ]:
        enter(page, **good | fields)
        expect(error_beside(page, name)).to_contain_text(words)
        expect(page.locator(f"[name={name}]")).to_have_attribute("aria-invalid", "true")
    enter(page, **good)
    assert cells(page) == ["[1] [2]"]
    expect(page.locator("[aria-invalid]")).to_have_count(0)


def test_a_late_reply_does_not_replace_a_newer_one(page):
    settle(page)
    # This holds back the next pad's reply, and ignores aborts, as a reply that has already arrived does.
    page.evaluate(
        """() => {
            const send = window.fetch;
            window.fetch = async (url, options) => {
                const response = await send(url, {...options, signal: null});
                if (url.endsWith("v1/pad") && !window.release) await new Promise(done => window.release = done);
                return response;
            };
        }"""
    )
    page.get_by_label("Rows").fill("1")
    page.wait_for_function("() => Boolean(window.release)")
    enter(page, matrix="2", **amounts())
    with page.expect_request_finished(lambda request: '"torch"' in (request.post_data or "")):
        page.evaluate("window.release()")
    page.evaluate("() => new Promise(done => setTimeout(done, 300))")
    assert cells(page) == ["[2]"]


def test_pads_a_dropped_picture_and_its_snippets_do_the_same(page, tmp_path):
    need_program("curl")
    picture = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG")
    drop(page, "noise.png", file.getvalue())
    enter(page, sizing="fit", height=9, width=10, mode="constant", value="#ff8001", picture_dtype="float32")
    expected = np.full((9, 10, 3), (255, 128, 1), np.float32)
    expected[2:7, 1:8] = picture

    canvas = page.locator("#result canvas")
    drawn = canvas.evaluate("canvas => [...canvas.getContext('2d').getImageData(0, 0, 10, 9).data]")
    np.testing.assert_array_equal(np.reshape(drawn, (9, 10, 4))[..., :3], expected)
    whole, marked = canvas.bounding_box(), page.locator("#result .content").bounding_box()
    place = [marked["x"] - whole["x"], marked["y"] - whole["y"], marked["width"], marked["height"]]
    np.testing.assert_allclose(np.array(place) * 10 / whole["width"], [1, 2, 7, 5], atol=0.05)

    with page.expect_download() as download:
        page.get_by_role("link", name="save picture.bin").click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    paste(page, "curl", folder=tmp_path)
    assert (tmp_path / "padded.bin").read_bytes() == expected.tobytes()
    assert paste(page, "python", "print(y.tolist())", tmp_path) == str(expected.tolist())

    drop(page, MARKUP, b"not a picture")
    expect(error_beside(page, "picture")).to_contain_text(f"{MARKUP} is not a picture")


def test_draws_the_calculators_answers(page):
    enter(
        page,
        "reach",
        size=27,
        processed_elements=16,
        accessed_elements="",
        access_offset=0,
        border_mode="undefined",
        border_size=0,
    )
    expect(page.locator("#reach-summary")).to_have_text("top 0, right 5, bottom 0, left 0")
    spans = "boxes => boxes.map(box => [box.getAttribute('class'), box.x.baseVal.value, box.width.baseVal.value])"
    drawn = page.locator("#reach-drawing rect").evaluate_all(spans)
    assert drawn == [["border", 0, 32], ["content", 0, 27], ["read", 0, 16], ["read", 16, 16]]
    enter(page, "reach", size=str(2**62 + 1))
    expect(page.locator("#reach-summary")).to_contain_text("right 15")
    enter(page, "reach", processed_elements=0)
    expect(error_beside(page, "processed_elements")).to_contain_text("at least 1")

    enter(page, "conv", shape="224x224", kernel=7, stride=2)
    expect(page.locator("#conv-summary")).to_have_text("paddings [[2, 3], [2, 3]], output 112 \u00d7 112")
    assert page.locator("#conv-drawing rect").evaluate_all(spans) == [["border", -2, 229], ["content", 0, 224]]


def test_lists_the_pads_of_a_dropped_model(page):
    model = onnx_files.parse(onnx_files.ints("pads", 0, 1, 2, 1) + 'y = Pad <mode = "edge"> (x, pads)')
    model.graph.node[-1].name = MARKUP
    drop(page, "net.onnx", model.SerializeToString())
    expect(page.locator("#operators p")).to_have_text([f"Pad {MARKUP}"])
    layer = json.loads(page.locator("#operators pre").text_content())
    assert layer == {"dialect": "onnx", "mode": "edge", "paddings": [0, 1, 2, 1]}
    drop(page, "empty.tflite", b"")
    expect(page.locator("#model-form .error")).to_contain_text("empty")


def test_asks_for_the_key_and_works_under_a_prefix(visit, guarded_server):
    need_program("curl")
    page = visit(guarded_server.url + PREFIX)
    key = page.get_by_label("API key")
    expect(key).to_be_focused()
    key.fill("wröng ✓")
    key.press("Enter")
    expect(page.locator("#key-error")).to_contain_text("refused")
    key.fill(KEY)
    key.press("Enter")
    enter(page, matrix="5 6", dtype="int8", **amounts(right=1))
    expect(key).to_be_hidden()
    assert cells(page) == ["[5] [6] 5"]
    assert KEY not in page.content()
    assert json.loads(paste(page, "curl"))["tensor"]["data"] == [5, 6, 5]
    assert paste(page, "python") == "[[5 6 5]]"


def test_nothing_overflows_a_phone(visit, server):
    page = visit(server.url, **PHONE)
    enter(page, left=40, matrix="1 " * 30)
    assert len(cells(page)[0].split()) == 73
    assert overflow(page) == 0
    drop(page, "long" * 40 + ".onnx", onnx_files.build("y = Identity (x)"))
    enter(page, source="picture", sizing="fit")
    expect(page.locator("#result canvas")).to_have_attribute("width", "640")
    assert overflow(page) == 0
