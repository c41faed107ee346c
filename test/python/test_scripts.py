"""The bundle, and the count that ends scripts/test.sh."""

import re
import subprocess
import sys

import pytest
from harness import ROOT

PASSED = "<testcase/>"
SKIPPED = "<testcase><skipped/></testcase>"
FAILED = "<testcase><failure/></testcase><testcase><error/></testcase>"


@pytest.mark.parametrize(
    ("cases", "status", "line"),
    [
        (PASSED, 0, "2 passed, 0 failed"),
        (PASSED + SKIPPED, 0, "1 skipped\n2 passed, 0 failed"),
        (PASSED + FAILED, 1, "2 passed, 2 failed"),
        (PASSED + FAILED, 0, "2 passed, 2 failed"),
        (PASSED, 139, "2 passed, 1 failed"),
        ("", 0, "1 passed, 1 failed"),
        ("<testcase", 0, "1 passed, 1 failed"),
        (None, 0, "1 passed, 1 failed"),
    ],
)
def test_a_runner_that_fails_or_crashes_fails_the_count(tmp_path, cases, status, line):
    (tmp_path / "first").write_text(f"<testsuite>{PASSED}</testsuite>")
    if cases is not None:
        (tmp_path / "second").write_text(f"<testsuite>{cases}</testsuite>")
    command = [sys.executable, ROOT / "scripts/count_tests.py"]
    command += ["--runner", "first", "0", "--runner", "second", str(status)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == line + "\n"
    assert process.returncode == (0 if " 0 failed" in line else 1)


def test_the_bundle_runs_from_another_folder(gdn, tmp_path):
    subprocess.run([ROOT / "scripts/bundle.sh", "--no-build", "--output", tmp_path], check=True)
    (archive,) = tmp_path.glob("gdnjit-*.tar.gz")
    assert archive.stat().st_size < 30e6
    bundle = tmp_path / "some where"
    bundle.mkdir()
    subprocess.run(["tar", "xf", archive, "--strip-components=1", "-C", bundle], check=True)

    nvrtc = re.search(r"^nvrtc .*?(/.*libnvrtc[.\w]*)", gdn("doctor").stdout, re.MULTILINE)[1]
    example = bundle / "examples/qwen35_mixer.mlir"

    def output(*command, **env):
        return subprocess.check_output(command, cwd="/", env=env, text=True)

    assert str(bundle) in output(bundle / "bin/gdn", LD_TRACE_LOADED_OBJECTS="1")
    run = [bundle / "bin/gdn", "run", example, "--random", "--seq-lens", "5", "--check"]
    assert output(*run, "--device", "cpu").count(", ok") == 2
    assert output(*run, "--device", "emu:sm_80", GDN_NVRTC=nvrtc).count(", ok") == 2
    assert "tile.kernel" in output(bundle / "bin/gdn-opt", example, "--target=cpu", "--emit=tile")
