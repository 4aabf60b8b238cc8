"""A model file's pads: listed, copied, tried and translated."""

import json

from playwright.sync_api import expect

from tests.models import onnx_files, tflite_files
from tests.playground.pages import (
    MARKUP,
    cells,
    choose,
    copied,
    dialect_rows,
    drop,
    enter,
    error_beside,
    press,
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
