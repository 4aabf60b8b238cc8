"""Working the playground, and reading what it shows."""

import base64
import mimetypes
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

IS_FIREFOX = bool(os.environ.get("PADSERVE_TEST_FIREFOX"))
KEY = "open-sesame"
PREFIX = "/tools/pad"
MARKUP = "<img src=x>"
PHONE = {"viewport": {"width": 320, "height": 640}, "color_scheme": "dark"}

_ENTER = """(form, fields) => {
  for (const [name, value] of Object.entries(fields)) {
    form.elements[name][typeof value === "boolean" ? "checked" : "value"] = value;
    form.dispatchEvent(new Event("input"));
  }
}"""
_DROP = """(target, [name, type, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(bytes)], name, { type }));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""

_CATCH_LINK = """() => {
  window.caught = new Promise(done => {
    const address = URL.createObjectURL, blobs = new Map();
    URL.createObjectURL = blob => { const href = address(blob); blobs.set(href, blob); return href };
    HTMLAnchorElement.prototype.click = function () {
      const reader = new FileReader();
      reader.onload = () => done([this.download, reader.result]);
      reader.readAsDataURL(blobs.get(this.href));
    };
  });
}"""


def settle(page):
    page.wait_for_function("() => !document.querySelector('section:not([aria-busy=false])')", polling=20)


def enter(page, form="pad", **fields):
    """Sets many fields in one go, which is much quicker than typing each, and waits for the answer."""
    page.locator(f"#{form}-form").evaluate(_ENTER, fields)
    settle(page)


def amounts(top=0, bottom=0, left=0, right=0):
    return {"top": top, "bottom": bottom, "left": left, "right": right}


def cells(page):
    """A string for each row, with the cells that are marked as the input in brackets."""
    expect(page.locator("#pad-form .error")).to_have_count(0)
    return page.locator("#result tr").evaluate_all(
        """rows => rows.map(row => [...row.cells]
            .map(cell => cell.className === "content" ? `[${cell.textContent}]` : cell.textContent).join(" "))"""
    )


def error_beside(page, name):
    return page.locator(f"form > :has([name={name}][aria-invalid]) .error")


def marked(page):
    return page.locator("[aria-invalid]").evaluate_all("controls => controls.map(control => control.name).join(' ')")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    settle(page)


def copied(page, what):
    press(page, f"Copy {what}")
    return page.evaluate("navigator.clipboard.readText()")


def save(page, label, folder):
    if IS_FIREFOX:
        return _catch_download(page, label, folder)
    with page.expect_download() as download:
        press(page, label)
    path = folder / download.value.suggested_filename
    download.value.save_as(path)
    return path


def _catch_download(page, label, folder):
    """Firefox saves nothing while Playwright drives it, so the file is taken from the link that the page clicks."""
    page.evaluate(_CATCH_LINK)
    press(page, label)
    name, data_url = page.evaluate("window.caught")
    (folder / name).write_bytes(base64.b64decode(data_url.partition(",")[2]))
    return folder / name


def choose(page, name, path):
    page.locator(f"[name={name}]").set_input_files(path)
    settle(page)


def dialect_rows(page, table):
    """Each dialect's amounts, and its warning or None."""
    return page.locator(f"#{table} tr").evaluate_all(
        """rows => Object.fromEntries(rows.map(row =>
            [row.cells[0].textContent, ["code", ".warning"].map(part => row.querySelector(part)?.textContent)]))"""
    )


def drop(page, path, onto="header"):
    """A file or a folder, through the browser's own input, as from a file manager."""
    page.locator(onto).scroll_into_view_if_needed()
    if IS_FIREFOX:
        return _imitate_drop(page, path, onto)
    box, session = page.locator(onto).bounding_box(), page.context.new_cdp_session(page)
    drag = {"x": box["x"] + 5, "y": box["y"] + 5, "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1}}
    page.evaluate("() => { window.dropped = new Promise(done => addEventListener('drop', () => done())) }")
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, **drag})
    page.evaluate("window.dropped")
    settle(page)


def _imitate_drop(page, path, onto):
    """Firefox lets no test drag from outside the page."""
    if path.is_dir():
        pytest.skip("only Chromium lets a test drop a folder")
    page.locator(onto).evaluate(_DROP, [path.name, mimetypes.guess_type(path)[0] or "", list(path.read_bytes())])
    settle(page)


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def paste(page, snippet, then="", folder=None):
    """Runs the page's `curl` or `python` snippet, followed by `then`, and gives the last line printed."""
    program = {"curl": "sh", "python": sys.executable}[snippet]
    text = f"{page.locator(f'#{snippet}').text_content()}\n{then}"
    environment = os.environ | {"PADSERVE_API_KEY": KEY}
    done = subprocess.run(
        [program, "-"], input=text, cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip().rpartition("\n")[2]
