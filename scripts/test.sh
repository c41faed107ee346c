#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. The last line is
# "N passed, N failed", and the exit status is 0 only if none failed.
# With --sweeps it also runs the slow cases that docs/testing.md describes.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $# == 0 || $* == --sweeps ]] || die "the only option is --sweeps"

ensure_toolchain
ensure_python_packages
ensure_test_packages
build all
link_python_package
ensure_nvrtc

reports=$PWD/build/test-reports
rm -rf "$reports"
mkdir -p "$reports"

say "lit: FileCheck and GoogleTest"
lit_status=0
"$LLVM_PREFIX/bin/lit" --succinct --verbose --xunit-xml-output "$reports/lit.xml" build/test ||
  lit_status=$?

say "pytest: end to end"
pytest_status=0
.venv/bin/python -m pytest --numprocesses "$(nproc)" --maxprocesses 8 --dist worksteal \
  --junitxml "$reports/pytest.xml" "$@" || pytest_status=$?

echo
.venv/bin/python scripts/count_tests.py \
  --runner "$reports/lit.xml" $lit_status --runner "$reports/pytest.xml" $pytest_status
