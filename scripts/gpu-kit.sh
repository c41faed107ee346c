#!/usr/bin/env bash
# Packs all that checks and times gdnjit on a GPU host with no network.
# docs/gpu-kit.md says what that host needs.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
readonly MAX_BYTES=50000000
readonly NAME=gdnjit-gpu-kit

parse_packing_options "$@"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
kit=$stage/$NAME

wheel_options=(--output "$kit/wheels")
$rebuild || wheel_options+=(--no-build)
scripts/wheel.sh "${wheel_options[@]}"
ensure_kit_wheels
cp .venv/kit-wheels/*.whl "$kit/wheels"

mkdir "$kit/test"
cp -r LICENSE THIRD_PARTY_NOTICES pyproject.toml benchmarks examples "$kit"
cp -r test/python "$kit/test"
cp -r tools/gpu-kit "$kit/kit"
mv "$kit/kit/run" "$kit"
cp docs/gpu-kit.md "$kit/README.md"
find "$kit" -name __pycache__ -prune -exec rm -r {} +
# Results of two different kits must not meet in one report.
(cd "$kit" && find . -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum | cut -c-12) \
  >"$stage/build.txt"
mv "$stage/build.txt" "$kit/kit"

tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$stage/$NAME.tar.gz" $NAME
bytes=$(stat -c %s "$stage/$NAME.tar.gz")
((bytes < MAX_BYTES)) || die "the archive has $bytes bytes, and the limit is $MAX_BYTES"
mkdir -p "$output"
mv "$stage/$NAME.tar.gz" "$output"
say "Wrote $output/$NAME.tar.gz ($((bytes / 1000000)) MB). On the GPU host:
  tar xf $NAME.tar.gz && $NAME/run --out results"
