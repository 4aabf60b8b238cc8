import subprocess

from tests.kernels.cases import all_plans, build_driver, compare_with_reference
from tests.support.needs import missing, need_program


def test_kernels_under_address_and_undefined_behaviour_sanitizers(tmp_path):
    compiler, flags = need_program("gcc"), ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    probe = [compiler, *flags, "-xc", "-", "-o", tmp_path / "probe"]
    if subprocess.run(probe, input=b"int main(void) { return 0; }", check=False).returncode:
        missing("gcc has no sanitizer libraries")
    build_driver(compiler, tmp_path / "driver", *flags)
    wrong = compare_with_reference([tmp_path / "driver"], all_plans(4000))
    assert "portable" in wrong
    assert not any(wrong.values()), wrong
