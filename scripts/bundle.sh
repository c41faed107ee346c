#!/usr/bin/env bash
# Packs the tools, the examples and the manual into one archive. Unpacked
# anywhere, it needs a CUDA driver and NVRTC for a GPU, and neither for the CPU.

output='' rebuild=true
while (($# > 0)); do
  if [[ $1 == --no-build ]]; then
    rebuild=false
  elif [[ $1 == --output && $# -ge 2 ]]; then
    output=$(realpath -m "$2")
    shift
  else
    echo "Usage: $0 [--no-build] [--output FOLDER]    (the default folder is dist/)" >&2
    exit 2
  fi
  shift
done

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
: "${output:=$PWD/dist}"
readonly MAX_BYTES=30000000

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
dynamic=$("$LLVM_PREFIX/bin/llvm-readelf" --dynamic --version-info "${binaries[@]}")
while read -r library; do
  case $library in
  libgdn.so | ld-linux* | libc.so.* | libm.so.* | libgcc_s.so.* | libstdc++.so.* | libz.so.*) ;;
  *) die "the build links $library, which a GPU host may not have" ;;
  esac
done < <(sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$dynamic")
for tool in bin/*; do
  [[ $(env -u LD_LIBRARY_PATH ldd "$tool" | awk '/libgdn/ { print $3 }') -ef lib/libgdn.so ]] ||
    die "$tool does not find the bundle's own libgdn.so"
done

archive=$name.tar.gz
tar -C "$stage" --owner=0 --group=0 --sort=name -czf "$stage/$archive" "$name"
bytes=$(stat -c %s "$stage/$archive")
((bytes < MAX_BYTES)) || die "the archive has $bytes bytes, and the limit is $MAX_BYTES"
mv "$stage/$archive" "$output"

newest() { grep -o "$1_[0-9.]*[0-9]" <<<"$dynamic" | sort -V | tail -n 1; }
say "Wrote $output/$archive ($((bytes / 1000000)) MB)"
cat <<END
It needs $(newest GLIBC) and $(newest GLIBCXX) or later. On the other host:
  tar xf $archive && $name/bin/gdn doctor
END
