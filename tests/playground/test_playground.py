"""Padding a matrix: the form, its errors and its snippets."""

import json
import re

import numpy as np
from playwright.sync_api import expect

from tests.models import tflite_files
from tests.playground.pages import (
    PHONE,
    amounts,
    cells,
    copied,
    drop,
    enter,
    error_beside,
    marked,
    overflow,
    paste,
    save,
    settle,
)
from tests.support.needs import need_program


def test_shows_a_result_at_once_and_follows_the_keyboard(visit, address, server):
    page = visit(address(server))
    settle(page)
    shown = [[int(cell.strip("[]")) for cell in row.split()] for row in cells(page)]
    assert shown == np.pad(np.arange(1, 13).reshape(3, 4), [(2, 2), (3, 3)], "reflect").tolist()
    expect(page.locator("#timings dt")).to_have_text(["backend", "decode", "queue", "kernel", "round trip"])
    assert page.evaluate("[...document.querySelectorAll('input, select, textarea')].every(c => c.labels.length)")

    page.get_by_label("Rows:").fill("1 2")
    page.keyboard.press("Tab")
    for amount in "1003":
        page.keyboard.press("Tab")
        page.keyboard.type(amount)
    page.locator("#pad").get_by_role("combobox", name="Mode", exact=True).select_option("wrap")
    page.get_by_label("Backend").select_option("reference")
    settle(page)
    assert cells(page) == ["1 2 1 2 1", "[1] [2] 1 2 1"]
    expect(page.locator("#timings dd").first).to_have_text("reference (numpy)")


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


def test_a_matrix_can_be_saved_and_copied(page, tmp_path):
    for dtype, saved, row in [
        ("int64", "i8", [2**62 + 1, -1]),
        ("bool", "?", [1, 0]),
        ("float16", "f2", [0.5, -np.inf]),
        ("bfloat16", "f4", [1.5, 2]),
    ]:
        enter(page, matrix=" ".join(map(str, row)), dtype=dtype, mode="edge", **amounts(bottom=1))
        np.testing.assert_array_equal(
            np.load(save(page, "Save .npy", tmp_path)), np.array([row] * 2, saved), strict=True
        )
    assert copied(page, "cells") == "1.5\t2\n1.5\t2"


def test_a_large_output_is_drawn_around_its_edges_and_saved_whole(page, tmp_path):
    enter(page, matrix="1 2", mode="constant", **amounts(left=20_000))
    assert cells(page) == ["0 " * 8 + "\u22ef " + "0 " * 8 + "[1] [2]"]
    assert np.load(save(page, "Save .npy", tmp_path)).shape == (1, 20_002)


def test_the_curl_of_a_matrix_too_long_for_an_argument_runs(page):
    need_program("curl")
    enter(page, matrix=("123456 " * 200 + "\n") * 100)
    assert json.loads(paste(page, "curl"))["tensor"]["shape"] == [104, 206]


def test_quantization(page):
    need_program("curl")
    enter(page, matrix="5", **amounts(left=1))
    page.get_by_label("Quantized", exact=True).check()
    settle(page)
    expect(page.locator("#remark")).to_contain_text("stores 3, which stands for 0.")
    enter(page, dtype="int8", scale="0,25", zero_point=-10, value="1.125", value_kind="real")
    expect(page.locator("#remark")).to_contain_text("stores -5, which stands for 1.25.")
    expect(page.locator("#result small")).to_have_text(["1.25", "3.75"])
    tensor = json.loads(paste(page, "curl"))["tensor"]
    assert (tensor["data"], tensor["quantization"]) == ([-5, 5], {"scale": 0.25, "zero_point": -10})
    assert paste(page, "python") == "[[-5  5]]"


def test_errors_use_the_pages_words_and_mark_only_the_boxes_at_fault(page):
    good = {"matrix": "1 2", "dtype": "uint8", "mode": "constant", "value": "", "sizing": "paddings", **amounts()}
    good |= {"quantized": False, "scale": 1, "zero_point": 0, "multiple": "", "width": 8, "value_kind": "stored"}
    for names, fields, words in [
        ("matrix", {"matrix": "<b>1</b>"}, "“<b>1</b>” is not a number"),
        ("matrix", {"matrix": "1 2\n300 4"}, "Row 2, column 1: 300 does not fit uint8"),
        ("value", {"value": -1}, "“Value” -1 does not fit uint8"),
        ("value", {"value": "1, 2, 3"}, "one for each column"),
        ("value", {"value": "1, 300"}, "does not fit uint8"),
        ("left", {"left": 1.5}, "“Left” must be a whole number"),
        ("left right", {"left": -3}, "crops more than the 2 columns"),
        ("top bottom", {"top": -1, "bottom": 1, "mode": "edge"}, "no rows for edge to copy from"),
        ("top bottom left right", {"top": 10**6}, "too large for this page"),
        ("top bottom left right", {"top": 10**10}, "too large for the server"),
        ("width", {"sizing": "fit", "width": 1}, "width is 2, more than 1"),
        ("multiple", {"sizing": "fit", "multiple": 0}, "“Multiple of” must be at least 1"),
        ("scale", {"quantized": True, "scale": 0}, "“Scale” must be positive"),
        ("zero_point", {"quantized": True, "zero_point": 256}, "“Zero point” 256 does not fit"),
        ("value", {"quantized": True, "value": "nan", "value_kind": "real"}, "“Value” NaN has no"),
        ("dtype", {"quantized": True, "dtype": "float32"}, "Only integers"),
    ]:
        enter(page, **good | fields)
        assert marked(page) == names, fields
        message = error_beside(page, names.split()[0]).inner_text()
        assert words in message
        assert not re.search(r"\w[_.]\w|axis|paddings", message.replace("1.5", ""))
    enter(page, **good)
    assert (cells(page), marked(page)) == (["[1] [2]"], "")


def test_a_matrix_and_a_picture_each_keep_their_own_fields(page):
    summary = page.locator("#summary")
    enter(page, matrix="1 2", sizing="fit", height=5, width=7, dtype="int8", quantized=True, zero_point=-5)
    page.get_by_role("radio", name="Picture").check()
    enter(page, sizing="fit", quantized=True)
    expect(summary).to_contain_text("640 \u00d7 640 \u00d7 3, uint8")
    expect(page.get_by_label("Zero point")).to_have_value("0")
    enter(page, height=300)
    page.reload()
    settle(page)
    expect(summary).to_contain_text("300 \u00d7 640 \u00d7 3, uint8")
    page.get_by_role("radio", name="Matrix").check()
    expect(summary).to_have_text("1 \u00d7 2 \u2192 5 \u00d7 7, int8")
    expect(page.get_by_label("Zero point")).to_have_value("-5")


def test_back_keeps_what_was_typed(page):
    page.get_by_label("Rows:").fill("7 8")
    enter(page, sizing="fit", height=1, width=3, mode="edge", crop=True)
    enter(page, "conv", kernel=5)
    page.get_by_role("link", name="API").click()
    expect(page.locator(".opblock").first).to_be_visible()
    page.evaluate("setTimeout(() => history.back(), 100)")  # Leaving at once could destroy the call itself.
    expect(page.locator("#pad")).to_be_visible()
    settle(page)
    assert cells(page) == ["[7] [8] 8"]
    expect(page.get_by_label("Crop what")).to_be_checked()
    expect(page.get_by_label("Kernel", exact=True)).to_have_value("5")


def test_on_a_phone_the_result_stays_in_view_and_nothing_overflows(visit, proxied, server, tmp_path):
    page = visit(proxied(server), **PHONE)
    for name in ("matrix", "top", "backend"):
        box = page.locator(f"#pad [name={name}]")
        box.focus()
        expect(page.locator("#result")).to_be_in_viewport(ratio=0.99)
        assert box.evaluate("""box => {
            const { left, bottom } = box.getBoundingClientRect();
            return document.elementFromPoint(left + 9, bottom - 9) === box;
        }""")
    enter(page, left=40, matrix="1 " * 30)
    assert len(cells(page)[0].split()) == 73
    assert overflow(page) == 0
    model = tmp_path / ("long" * 40 + ".tflite")
    model.write_bytes(tflite_files.build(tflite_files.pad_graph()))
    drop(page, model)
    expect(page.locator("#model-summary")).to_be_in_viewport()
    enter(page, source="picture", sizing="letterbox")
    expect(page.locator("#result canvas")).to_have_attribute("width", "640")
    assert overflow(page) == 0


def test_on_a_phone_the_result_covers_neither_a_message_nor_its_field(page):
    def is_in_sight(part):
        box = part.bounding_box()
        return box["y"] >= 0 and box["y"] + box["height"] <= page.locator(".follows").bounding_box()["y"]

    top = page.get_by_label("Top")
    for width, height in [(390, 720), (360, 560)]:
        page.set_viewport_size({"width": width, "height": height})
        enter(page, quantized=True, dtype="int8", top=20)
        top.evaluate("top => { top.scrollIntoView({ block: 'end' }); top.focus() }")
        assert is_in_sight(top)
        top.fill("abc")
        settle(page)
        assert is_in_sight(top)
        assert is_in_sight(error_beside(page, "top"))


def test_on_a_phone_on_its_side_all_of_the_picture_is_in_sight(page):
    enter(page, source="picture", sizing="letterbox", letterbox_dtype="float32")
    for width, height in [(844, 390), (667, 375), (568, 320)]:
        page.set_viewport_size({"width": width, "height": height})
        for name in ("height", "std"):
            page.locator(f"#pad [name={name}]").evaluate("box => box.scrollIntoView({ block: 'center' })")
            expect(page.locator("#result canvas")).to_be_in_viewport(ratio=0.99)
        assert page.locator("#result canvas").bounding_box()["height"] > height / 3
        assert overflow(page) == 0
