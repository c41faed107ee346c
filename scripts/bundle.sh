#!/usr/bin/env bash
# Packs the tools, the examples and the manual into one archive. Unpacked
# anywhere, it needs a CUDA driver and NVRTC for a GPU, and neither for the CPU.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
readonly MAX_BYTES=30000000

parse_packing_options "$@"
if $rebuild; then
  build gdn-cli gdn-opt
fi

name=gdnjit-$(build/bin/gdn --version | cut -d' ' -f2)-linux-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name"/{bin,lib} "$output"

binaries=(bin/gdn bin/gdn-opt lib/libgdn.so)
for file in "${binaries[@]}"; do
  "$LLVM_PREFIX/bin/llvm-strip" "build/$file" -o "$stage/$name/$file"
done
for item in README.md LICENSE docs examples; do
  [[ ! -e $item ]] || cp -r $item "$stage/$name"
done

cd "$stage/$name"
require_common_libraries "${binaries[@]}"
for tool in bin/*; do
  [[ $(env -u LD_LIBRARY_PATH ldd "$tool" | awk '/libgdn/ { print $3 }') -ef lib/libgdn.so ]] ||
    die "$tool does not find the bundle's own libgdn.so"
done

archive=$name.tar.gz
tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$stage/$archive" "$name"
bytes=$(stat -c %s "$stage/$archive")
((bytes < MAX_BYTES)) || die "the archive has $bytes bytes, and the limit is $MAX_BYTES"
mv "$stage/$archive" "$output"

versions=$("$LLVM_PREFIX/bin/llvm-readelf" --version-info "${binaries[@]}")
newest() { grep -o "$1_[0-9.]*[0-9]" <<<"$versions" | sort -V | tail -n 1; }
say "Wrote $output/$archive ($((bytes / 1000000)) MB)"
cat <<END
It needs $(newest GLIBC) and $(newest GLIBCXX) or later. On the other host:
  tar xf $archive && $name/bin/gdn doctor
END
