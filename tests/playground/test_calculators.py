"""The two calculators, and their drawings."""

from playwright.sync_api import expect

from tests.playground.pages import (
    enter,
    error_beside,
    press,
)


def border_widths(page, drawing):
    """In pixels, on the left and on the right."""
    whole, content = (page.locator(f"#{drawing} rect.{kind}").bounding_box() for kind in ("border", "content"))
    assert min(content["width"], content["height"]) > 10
    left = content["x"] - whole["x"]
    return left, whole["width"] - content["width"] - left


def test_the_reach_opens_on_five_and_shows_at_any_size(page):
    expect(page.locator("#reach-summary")).to_have_text("top 0, right 5, bottom 0, left 0")
    spans = "boxes => boxes.map(box => [box.getAttribute('class'), box.x.baseVal.value, box.width.baseVal.value])"
    drawn = page.locator("#reach-drawing rect").evaluate_all(spans)
    assert drawn == [["border", 0, 32], ["content", 0, 27], ["read", 0, 16], ["read", 16, 16]]
    for size, step, right in [(1919, 16, 1), (2**62 + 1, 16, 15), (999_999, 250_000, 1)]:
        enter(page, "reach", size=str(size), processed_elements=step)
        expect(page.locator("#reach-summary")).to_contain_text(f"right {right},")
        assert border_widths(page, "reach-drawing")[1] > 5
    enter(page, "reach", processed_elements=0)
    expect(error_beside(page, "processed_elements")).to_have_text("“Processed per step” must be at least 1, not 0.")

    warning = page.locator("#reach-summary .warning")
    for fields, overrun in [
        ({"size": 27, "processed_elements": 16, "access_offset": -2}, "2 elements"),
        ({"border_size": 2}, None),
        ({"border_mode": "constant"}, None),
        ({"border_size": 1}, "1 element"),
    ]:
        enter(page, "reach", **fields)
        expect(warning).to_have_text(
            [f"The first read leaves the buffer on the left, by {overrun}."] if overrun else []
        )


def test_a_convolution_leaves_the_channels_alone_and_shows_at_any_size(page):
    for shape, layout in [
        ("224x224", ""),
        ("224x224x3", "HWC"),
        ("3 \u00d7 224 \u00d7 224", "CHW"),
        ("(1, 64, 224, 224)", "NCHW"),
        ("8, 224, 224, 64", "NHWC"),
    ]:
        enter(page, "conv", shape=shape, layout=layout, kernel="7x7", stride=2)
        expect(page.locator("#conv-summary")).to_have_text("paddings [[2, 3], [2, 3]], output 112 \u00d7 112")
    enter(page, "conv", shape="16, 32, 64", kernel=3)
    expect(error_beside(page, "layout")).to_contain_text("holds the channels?")
    press(page, "None")
    expect(page.locator("#conv-summary")).to_contain_text("output 8 \u00d7 16 \u00d7 32")
    for shape in ("2160, 3840", "480000"):
        enter(page, "conv", shape=shape, stride=1)
        assert min(border_widths(page, "conv-drawing")) > 5

    for shape, layout, output in [("1,512,4,4", "NCHW", "4 \u00d7 4"), ("1, 80, 3000", "NCW", "3000")]:
        enter(page, "conv", shape=shape, layout="")
        expect(error_beside(page, "layout")).to_contain_text("holds the channels?")
        press(page, layout)
        assert page.locator("#conv-summary").inner_text().endswith(f"output {output}")


def test_a_layout_that_does_not_suit_a_short_shape_is_not_ignored(page):
    enter(page, "conv", shape="80, 3000", layout="NCW", stride=2)
    expect(error_beside(page, "layout")).to_contain_text("NCW has 3 axes, and the shape has 2")
    press(page, "CW")
    assert page.locator("#conv-summary").inner_text().endswith("output 1500")
