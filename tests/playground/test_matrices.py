"""Matrices as people paste them: each is read rightly, or refused with the cause."""

import numpy as np
from playwright.sync_api import expect

from tests.playground.pages import (
    amounts,
    cells,
    drop,
    enter,
    error_beside,
    press,
    settle,
)

SQUARE = [[1, 2], [3, 4]]
HALVES = [[1000.5, -2], [0.25, 4]]
READ = {
    "1 2\r\n3 4\r\n": SQUARE,
    " 1,\t2,\n\n3., .4e1": SQUARE,
    "1 2\t\n3 4": SQUARE,
    "1,2\n3,4": SQUARE,
    "1;2;3\n4;5;6": [[1, 2, 3], [4, 5, 6]],
    "\ufeffsep=;\n1;2;\n3;4;\n;;\n": SQUARE,
    "\t1\t2\n\t3\t4\n\t\t\n": SQUARE,
    "1,000.5\t-2\n0.25\t4": HALVES,
    "1.000,5\t\u22122\n0,25\t4": HALVES,
    "1\u202f000,5;-2\n0,25;4": HALVES,
    "1000,5 -2\n0,25 4": HALVES,
    '"1,000.5",-2\n0.25,4': HALVES,
    "Monthly export\n\n1,2\n3,4": SQUARE,
    "Monthly export\n0,2\n1,4": [[0, 2], [1, 4]],
    "a,b\n0,2\n1,4": [[0, 2], [1, 4]],
    ",a,b\n0,1,2\n1,3,4": SQUARE,
    "   0  1\n0  1  2\n1  3  4": SQUARE,
    "|    |   a |   b |\n|---:|----:|----:|\n|  0 |   1 |   2 |\n|  1 |   3 |   4 |": SQUARE,
    "   x1  x2\n0   1   2\n1   3   4": SQUARE,
    "(1, 2)\n(3, 4)": SQUARE,
    "| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |": SQUARE,
    "```\n[[1, 2], [3,\n 04]]\n```": SQUARE,
    "[+1, 2],\n[3, 4]": SQUARE,
    "{{1, 2}, {3, 4}}": SQUARE,
    "[[1. 2.]\n [3. 4.]]": SQUARE,
    "x = np.array([[1, 2], [3, 4]], np.int8)": SQUARE,
    "[[np.float32(1.0), np.float32(2.0)]]": [[1, 2]],
    str(np.arange(40)): [list(range(40))],
    repr(np.arange(40, dtype="f4")): [list(range(40))],
    "tensor([[[[1., 2.],\n  [3., 4.]]]], device='cuda:0', grad_fn=<AddBackward0>)": SQUARE,
    "tf.Tensor(\n[[1 2]\n [3 4]], shape=(2, 2), dtype=int32)": SQUARE,
    "A = [1 2; 3 4];": SQUARE,
    "[1 2\n 3 4]": SQUARE,
    "1, 2; 3, 4": SQUARE,
    "[1;2]": [[1], [2]],
    "ans =\n\n  2\u00d72 int8 matrix\n\n   1   2\n   3   4\n": SQUARE,
    "A =\n\n   1.0e+03 *\n\n    1.0005   -0.0020\n": [[1000.5, -2]],
}
REFUSED = {
    "1,000\t2\n3\t4": "may be 1000 or 1",
    "1.000;2.500\n3;4": "may be 1 or 1000",
    "1,250\n12\n3,500": "may be one number or two",
    "1,5;2,5": "may be one number or two",
    "1\t\t3\n4\t5\t6": "row 1, column 2 is blank",
    "\t2\n3\t4": "row 1, column 1 is blank",
    "1\t2\n3\t": "row 2, column 2 is blank",
    "1,2\n,\n3,4": "row 2, column 1 is blank",
    "1\n\n3": "row 2, column 1 is blank",
    "0 1\n0 5 6\n1 7 8": "row 2 has 3 cells, but row 1 has 2",
    "  0 1\n  0 5 6\n  1 7 8": "row 2 has 3 cells, but row 1 has 2",
    "Monthly export\n0 5 6\n1 7 8": "may be the rows' labels",
    "   a  b\n3  1  2\n7  3  4": "may be the rows' labels",
    "(1) (2)\n(3) (4)": "“(1)” may be a negative number",
    "(1,000)\n(2,500)": "“(1,000)” may be a negative number",
    "[1] [2]\n[3] [4]": "on its own line",
    "$1.50\t$2.50\n3\t4": "row 1, column 1: “$1.50” is not a number",
    "a b\n<1 (2)\n3 4": "row 1, column 1: “<1” is not a number",
    "NA,NA\n3,4": "row 1, column 1: “NA” is not a number",
    "#N/A\n2": "is not a number",
    "[[1,2],[],[3,4]]": "row 2 is empty",
    "[[1,2],3]": "outside the rows' brackets",
    "[[1,2],[3,4]": "left open",
    "[1 2]'": "outside the rows' brackets",
    "np.array([[1, 2], [3, 4]]).T": "is not a number",
    "1 2\n3": "row 2 has 1 cell",
    str(np.ones((2, 2, 2))): "more than two axes",
    str(np.arange(2000)): "leaves numbers out",
    "  Columns 1 through 2\n\n 1 2": "mat2str",
    " \n": "type some numbers",
}
_READ_EACH = """async texts => {
    const { readMatrix } = await import("./static/matrix.js");
    return texts.map(text => {
        try { return readMatrix(text, "").rows.map(row => row.map(Number)) } catch (error) { return error.message }
    });
}"""


def test_reads_each_spelling_or_names_the_cause(visit, server):
    page = visit(server.url)
    assert dict(zip(READ, page.evaluate(_READ_EACH, list(READ)), strict=True)) == READ
    for (text, words), message in zip(REFUSED.items(), page.evaluate(_READ_EACH, list(REFUSED)), strict=True):
        assert words in message, text


def test_asks_what_a_comma_means_and_says_how_it_read(page):
    enter(page, matrix="1,000\t2", **amounts())
    press(page, "Decimal point: 1,000.5")
    assert cells(page) == ["[1000] [2]"]
    enter(page, comma="decimal")
    assert cells(page) == ["[1] [2]"]
    expect(page.locator("#reading")).to_have_text("Read as 1 row of 2 numbers. A comma is the decimal mark.")


def test_takes_a_dropped_table(page, tmp_path):
    (tmp_path / "table.csv").write_text("\ufeffa;b\r\n1,5;2\r\n")
    enter(page, **amounts(), source="picture")
    drop(page, tmp_path / "table.csv")
    expect(page.locator("#result td")).to_have_text(["1.5", "2"])

    (tmp_path / "notes.txt").write_text("9 9")
    enter(page, matrix="7 8", source="picture")
    for box, words in [("picture", "is not a picture"), ("model", "TFLite")]:
        drop(page, tmp_path / "notes.txt", onto=f".drop:has([name={box}])")
        expect(error_beside(page, box)).to_contain_text(words)
    for answer, shown in [(lambda dialog: dialog.dismiss(), "[7] [8]"), (lambda dialog: dialog.accept(), "[9] [9]")]:
        page.once("dialog", answer)
        with page.expect_event("dialog"):
            drop(page, tmp_path / "notes.txt")
        settle(page)
        assert cells(page) == [shown]


def test_pasted_numbers_stay_as_they_are_or_a_note_says_what_was_rounded(page):
    for matrix, dtype, shown in [
        ("array([[16777217, 20240101]], dtype=int64)", "int64", "[16777217] [20240101]"),
        ("tensor([[1, 2]], dtype=torch.int8)", "int8", "[1] [2]"),
        ("[[16777217, -1]]", "int64", "[16777217] [-1]"),
        (str(2**64 - 1), "uint64", f"[{2**64 - 1}]"),
        ("0.123456789012 nan", "float64", "[0.123456789012] [NaN]"),
        ("0.1 2", "float32", "[0.1] [2]"),
        ("array([[ True, False]])", "bool", "[true] [false]"),
    ]:
        enter(page, matrix=matrix, **amounts())
        assert (cells(page), page.locator("#summary").inner_text().split()[-1]) == ([shown], dtype)
        expect(page.locator("#rounded")).to_be_hidden()
    enter(page, matrix="1 16777217", dtype="float32", left=-1, top=2)
    expect(page.locator("#rounded")).to_have_text("float32 rounds 16777217 to 16777216.")


def test_the_type_suits_the_border_too_and_one_that_is_not_on_offer_is_named(page):
    enter(page, matrix="array([[1, 2]], dtype=complex64)", mode="constant", value=16777217, **amounts(left=1))
    assert cells(page) == ["16777217 [1] [2]"]
    expect(page.locator("#reading")).to_contain_text("complex64 is not on offer")


def test_a_first_row_of_dashes_is_not_dropped_in_silence(page):
    for matrix in ("-\t-\n1\t2", "a b\n- -\n1 2"):
        enter(page, matrix=matrix)
        expect(page.locator("#reading")).to_contain_text("Left out as a heading: “- -”")
