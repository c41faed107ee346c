#!/usr/bin/env bash
# Packs the tools, the examples and the manual into one archive. Unpacked
# anywhere, it needs a CUDA driver and NVRTC for a GPU, and neither for the CPU.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
readonly MAX_BYTES=30000000

# require_common_libraries BINARY...: they may link only what every Linux has.
require_common_libraries() {
  local dynamic library
  dynamic=$("$LLVM_PREFIX/bin/llvm-readelf" --dynamic "$@")
  while read -r library; do
    case $library in
    libgdn.so | ld-linux* | libc.so.* | libm.so.* | libgcc_s.so.* | libstdc++.so.* | libz.so.*) ;;
    *) die "the build links $library, which a GPU host may not have" ;;
    esac
  done < <(sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$dynamic")
}

parse_packing_options "$@"
if $rebuild; then
  build gdn-cli gdn-opt
fi

name=gdnjit-$(build/bin/gdn --version | cut -d' ' -f2)-linux-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$output"

# Not a copy: until they are installed, the tools also look for libraries in the current folder.
cmake --install build --prefix "$stage/$name" --component binaries --strip >/dev/null
cp -r README.md CHANGELOG.md LICENSE THIRD_PARTY_NOTICES docs examples "$stage/$name"

cd "$stage/$name"
library=$(echo lib*/libgdn.so)
binaries=(bin/* "$library")
require_common_libraries "${binaries[@]}"
for tool in bin/*; do
  [[ $(env -u LD_LIBRARY_PATH ldd "$tool" | awk '/libgdn/ { print $3 }') -ef $library ]] ||
    die "$tool does not find the bundle's own libgdn.so"
done

archive=$name.tar.gz
tar -C "$stage" --owner=0 --group=0 --sort=name --exclude=__pycache__ \
  -czf "$stage/$archive" "$name"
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
