#!/usr/bin/env bash
# Packs the Python package and the two tools into a wheel. It takes the binaries
# from build/, where `pip wheel .` would compile them all again.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
readonly MAX_BYTES=40000000

parse_packing_options "$@"
if $rebuild; then
  ensure_toolchain
  ensure_python_packages
  build gdn-cli gdn-opt gdn_python
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
say "Packing"
.venv/bin/python -m pip wheel --disable-pip-version-check --quiet --no-build-isolation --no-deps \
  --no-cache-dir --wheel-dir "$stage" \
  --config-settings cmake.source-dir=cmake/Prebuilt --config-settings build.targets=all \
  --config-settings cmake.define.GDN_BUILD_DIR="$PWD/build" .
wheel=$(echo "$stage"/gdnjit-*.whl)

.venv/bin/python -m zipfile --extract "$wheel" "$stage/files"
require_common_libraries "$stage"/files/gdnjit/{bin,lib}/*
bytes=$(stat -c %s "$wheel")
((bytes < MAX_BYTES)) || die "the wheel has $bytes bytes, and the limit is $MAX_BYTES"
mkdir -p "$output"
mv "$wheel" "$output"
say "Wrote $output/${wheel##*/} ($((bytes / 1000000)) MB)"
