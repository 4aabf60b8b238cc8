"""One padding as each framework writes it."""

from playwright.sync_api import expect

from tests.playground.pages import (
    amounts,
    dialect_rows,
    enter,
    error_beside,
    marked,
    settle,
)


def written(page, table="translations"):
    return {dialect: amounts for dialect, (amounts, _) in dialect_rows(page, table).items()}


def warned(page, table="translations"):
    return " ".join(dialect for dialect, (_, warning) in dialect_rows(page, table).items() if warning)


def test_lists_each_dialect_and_those_whose_runtime_refuses(page):
    enter(page, mode="constant", **amounts(1, 2, 0, 3))
    assert written(page, "dialects") == {
        **dict.fromkeys(["numpy", "tflite", "armnn"], "[[1, 2], [0, 3]]"),
        "acl": "[[0, 3], [1, 2]]",
        "onnx": "[1, 0, 2, 3]",
        "torch": "(0, 3, 1, 2)",
        "xla": "[[1, 2, 0], [0, 3, 0]]",
    }
    for fields, dialects in [
        ({}, ""),
        ({"dtype": "uint16"}, "onnx tflite"),
        ({"dtype": "int8", "top": -1}, "numpy tflite armnn acl"),
        ({"top": 1, "mode": "symmetric"}, "torch onnx xla"),
        ({"mode": "edge"}, "torch tflite armnn acl xla"),
        ({"top": 0, "bottom": 0}, "tflite armnn acl xla"),
        ({"mode": "reflect", "right": 4}, "torch onnx tflite armnn acl xla"),
    ]:
        enter(page, **fields)
        assert warned(page, "dialects") == dialects, fields


def test_a_pictures_rows_say_which_layout_they_are_for(page):
    enter(page, source="picture", **amounts(1, 2, 3, 4))
    rows = written(page, "dialects")
    assert (rows["torch"], rows["onnx"]) == ("(3, 4, 1, 2)", "[0, 0, 1, 3, 0, 0, 2, 4]")
    assert (rows["numpy"], rows["tflite"]) == ("[[1, 2], [3, 4], [0, 0]]", "[[0, 0], [1, 2], [3, 4], [0, 0]]")
    expect(page.locator("#dialects tr", has_text="torch")).to_contain_text("for NCHW")
    assert warned(page, "dialects") == "xla"


def test_translates_pasted_amounts(page):
    for dialect, typed, shape in [
        ("torch", "(1, 2, 3, 4)", "1, 3, 224, 224"),
        ("torch", "1 2 3 4", "N x 3 x 224 x 224"),
        ("torch", "[1, 2, 3, 4]", "torch.Size([1, 3, 224, 224])"),
        ("onnx", "pads = [0, 0, 3, 1, 0, 0, 4, 2]", "1\u00d73\u00d7224\u00d7224"),
        ("numpy", "((0, 0), (0, 0), (3, 4), (1, 2))", "(None, 3, 224, 224)"),
        ("acl", "{{1, 2}, {3, 4}}", "[1, 3, 224, 224]"),
        ("tflite", "0,0,0,0,3,4,1,2", "1 3 224 224"),
    ]:
        enter(page, "translator", dialect=dialect, paddings=typed, shape=shape)
        rows = written(page)
        assert (marked(page), rows["onnx"], rows["torch"]) == ("", "[0, 0, 3, 1, 0, 0, 4, 2]", "(1, 2, 3, 4)"), typed
    enter(page, "translator", move="last")
    assert written(page)["tflite"] == "[[0, 0], [3, 4], [1, 2], [0, 0]]"
    expect(page.locator("#translator-summary")).to_contain_text("1 \u00d7 231 \u00d7 227 \u00d7 3")

    enter(page, "translator", dialect="torch", move="", mode="edge")
    page.get_by_role("textbox", name="Amounts").fill("(1, 2)")
    settle(page)
    assert written(page)["torch"] == "(1, 2, 0, 0)"
    enter(page, "translator", paddings="(1, 2, 3)")
    expect(error_beside(page, "shape")).to_contain_text("torch takes a flat list of pairs")
    enter(page, "translator", dialect="xla", paddings="[(1, 2, 3)]", shape=5, mode="constant")
    assert warned(page) == "numpy torch onnx tflite armnn acl"

    enter(page, "translator", dialect="torch", shape="1, 3, 8, 8")
    for typed in [
        "nn.ReplicationPad2d((1,2,3,4))",
        'tf.pad(x, [[0, 0], [0, 0], [1, 2], [3, 4]], "REFLECT")',
        "F.pad(edge_index, (0,5))",
        "transforms.Pad((1,2,3,4))",
        "np.pad(x, (1,2))",
        "(0, 0) * 2 + (1, 2)",
        "[(1, 2), 3, (4, 5)]",
    ]:
        enter(page, "translator", paddings=typed)
        expect(error_beside(page, "paddings")).to_contain_text("Give the amounts alone")


def test_translates_for_a_batch_past_the_servers_limit_and_with_the_arguments_name(page):
    enter(page, "translator", dialect="torch", paddings="pad=(1,2)", shape="256,3,1024,1024")
    assert (marked(page), written(page)["onnx"], warned(page)) == ("", "[0, 0, 0, 1, 0, 0, 0, 2]", "")
    expect(page.locator("#translator-summary")).to_contain_text("256 \u00d7 3 \u00d7 1024 \u00d7 1027")
