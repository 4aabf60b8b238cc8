"""Working the playground, and reading what it shows."""

import os
import subprocess
import sys

from playwright.sync_api import expect

KEY = "open-sesame"
PREFIX = "/tools/pad"
PHONE = {"viewport": {"width": 320, "height": 640}, "color_scheme": "dark"}

_ENTER = """(form, fields) => {
  for (const [name, value] of Object.entries(fields)) {
    form.elements[name][value === true ? "checked" : "value"] = value;
    form.dispatchEvent(new Event("input"));
  }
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
    return page.locator(f"[data-field]:has([name={name}]) .error")


def drop(page, name, content):
    page.evaluate(
        """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
        }""",
        [name, list(content)],
    )
    settle(page)


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def paste(page, snippet, then="", folder=None):
    """Runs the page's `curl` or `python` snippet, followed by `then`, and gives the last line printed."""
    program = {"curl": "sh", "python": sys.executable}[snippet]
    text = f"{page.locator(f'#{snippet}').text_content()}\n{then}"
    environment = os.environ | {"PADSERVE_API_KEY": KEY}
    done = subprocess.run([program, "-c", text], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip().rpartition("\n")[2]
