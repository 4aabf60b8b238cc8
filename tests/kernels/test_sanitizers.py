"""The kernels under the address and undefined behaviour sanitizers."""

import subprocess

import pytest

from tests.kernels.cases import all_plans, build_driver, compare_with_reference
from tests.kernels.letterboxes import compare_letterboxes, compare_maps
from tests.support.letterboxes import draw_antialiased, draw_frames, draw_letterboxes
from tests.support.needs import missing, need_program
from tests.support.pillow import pillow_cases


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    compiler, flags = need_program("gcc"), ["-Og", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags.append("--param=asan-instrumentation-with-call-threshold=0")  # The same checks, built in half the time.
    probe = [compiler, *flags, "-xc", "-", "-o", folder / "probe"]
    if subprocess.run(probe, input=b"int main(void) { return 0; }", check=False).returncode:
        missing("gcc has no sanitizer libraries")
    build_driver(compiler, folder / "driver", *flags)
    return [folder / "driver"]


def test_pads(driver):
    wrong = compare_with_reference(driver, all_plans(4000))
    assert "portable" in wrong
    assert not any(wrong.values()), wrong


def test_between_forbidden_pages(tmp_path):
    """The address sanitizer does not see masked loads and stores, and optimises less."""
    build_driver(need_program("gcc"), tmp_path / "driver", "-O2")
    wrong = compare_with_reference([tmp_path / "driver"], all_plans(1000))
    assert "portable" in wrong
    assert not any(wrong.values()), wrong
    wrong = compare_letterboxes([tmp_path / "driver"], pillow_cases(200, seed=6))
    assert not any(wrong.values()), wrong


def test_letterboxes(driver):
    wrong = compare_letterboxes(driver, [*draw_letterboxes(800, seed=4), *draw_frames(1000, seed=4)])
    assert "portable" in wrong
    assert not any(wrong.values()), wrong


def test_antialiasing(driver):
    wrong = compare_letterboxes(driver, [*pillow_cases(300, seed=4), *draw_antialiased(500, seed=4)])
    assert "portable" in wrong
    assert not any(wrong.values()), wrong


def test_maps(driver):
    wrong = compare_maps(driver)
    assert "portable" in wrong
    assert not any(wrong.values()), wrong
