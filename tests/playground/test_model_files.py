"""A model file's pads: listed, copied, tried and translated."""

import json

from playwright.sync_api import expect

from tests.models import onnx_files, tflite_files
from tests.playground.pages import (
    MARKUP,
    PHONE,
    cells,
    choose,
    copied,
    dialect_rows,
    drop,
    enter,
    error_beside,
    press,
    settle,
)


def write_onnx(path, *pads):
    body = (
        onnx_files.ints("pads", *pads) + onnx_files.ints("axes", -1, 2) + 'y = Pad <mode = "edge"> (x, pads, "", axes)'
    )
    model = onnx_files.parse(body, "(float[N,3,8,8] x) => (float[?,?,?,?] y)")
    model.graph.node[-1].name = MARKUP
    path.write_bytes(model.SerializeToString())
    return path


def test_a_pad_can_be_copied_tried_and_translated(page, tmp_path):
    enter(page, matrix="1 2")
    drop(page, write_onnx(tmp_path / "net.onnx", 2, 0, 0, 1))
    expect(page.locator("#operators p")).to_have_text([f"Pad {MARKUP}"])
    layer = {"dialect": "onnx", "mode": "edge", "paddings": [2, 0, 0, 1], "axes": [-1, 2]}
    assert json.loads(copied(page, MARKUP)) == layer
    press(page, f"Try {MARKUP}")
    assert cells(page) == ["1 1 [1] [2]", "1 1 1 2"]
    expect(page.locator("#result")).to_be_in_viewport()
    press(page, f"Translate {MARKUP}")
    assert dialect_rows(page, "translations")["torch"] == ["(2, 0, 0, 1)", None]

    graph = tflite_files.pad_graph(dtype="int8", scale=[0.5], zero_point=[-3])
    (tmp_path / "net.tflite").write_bytes(tflite_files.build(graph))
    drop(page, tmp_path / "net.tflite")
    press(page, "Try padded")
    page.go_back()
    expect(page.locator("#operators li")).to_be_focused()
    expect(page.locator("#operators li")).to_be_in_viewport(ratio=0.99)
    press(page, "Try padded")
    expect(page.locator("#remark")).to_contain_text("stores -3, which stands for 0.")
    expect(page.locator("#summary")).to_contain_text("2 \u00d7 5, int8")


def test_a_file_that_is_chosen_again_is_read_again(page, tmp_path):
    path = tmp_path / "net.tflite"
    for before in (1, 2):
        path.write_bytes(tflite_files.build(tflite_files.pad_graph(paddings=((before, 0), (0, 0)))))
        choose(page, "model", path)
        expect(page.locator("#operators pre")).to_contain_text(f"[[{before}, 0], [0, 0]]")
    path.write_bytes(b"")
    enter(page, "model", model="")
    expect(error_beside(page, "model")).to_contain_text("has changed")
    choose(page, "model", path)
    expect(error_beside(page, "model")).to_contain_text("empty")
    expect(page.locator("#operators")).to_be_hidden()


def test_try_brings_a_sample_that_suits_the_pad_into_view(page, tmp_path):
    path, content = tmp_path / "net.onnx", page.locator("#result td.content")
    for dtype, pads, output in [
        ("bool", (1, 1, 1, 1), "5 \u00d7 6, bool"),
        ("float", (-5, -9, -2, 1), "3 \u00d7 5, float32"),
        ("int8", (128,) * 4, "259 \u00d7 260, int8"),
        ("float", (3000,) * 4, "803 \u00d7 804, float32"),
    ]:
        body = onnx_files.ints("pads", *pads) + "y = Pad (x, pads)"
        path.write_bytes(onnx_files.build(body, f"({dtype}[20,20] x) => ({dtype}[?,?] y)"))
        choose(page, "model", path)
        page.locator("#operators").get_by_text("Try").click()
        settle(page)
        expect(page.locator("#summary")).to_contain_text(output)
        expect(content.first).to_be_in_viewport(ratio=0.9)


def test_on_a_phone_trys_note_covers_nothing_and_goes_with_its_file(visit, server, tmp_path):
    page = visit(server.url, **PHONE)
    drop(page, write_onnx(tmp_path / "net.onnx", 2, 0, 0, 1))
    press(page, f"Try {MARKUP}")
    note = page.get_by_text("on this matrix")
    expect(note).to_be_in_viewport(ratio=0.99)
    box = note.bounding_box()
    assert box["y"] + box["height"] <= page.locator(".follows").bounding_box()["y"]
    choose(page, "model", write_onnx(tmp_path / "other.onnx", 1, 0, 0, 1))
    expect(note).to_have_count(0)
