#!/usr/bin/env bash
# Installs what is missing, builds, and runs the token mixer of a Qwen3.5 layer:
# on a GPU if there is one and otherwise on the CPU, then as PTX on the emulator.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build gdn-cli gdn-opt
ensure_nvrtc

program=examples/qwen35_mixer.mlir
folder=build/demo
ptx=$folder/qwen35_mixer.sm_80.ptx

show() {
  printf '$ %s\n' "$*"
  "$@"
}

# A cache of its own, emptied, so that the first compile is a cold one.
export GDN_CACHE_DIR=$PWD/$folder/cache
rm -rf "$folder"
mkdir -p "$folder"

say "Cold compile, one run on 2048 tokens, and the error against the float64 reference"
show build/bin/gdn run $program --random --seq-lens 2048 --check

say "The program from the cache on disk, timed on other lengths: they need no compile"
show build/bin/gdn bench $program --random --seq-lens 1500,37,511

say "The same program as tensor-core PTX, through NVRTC"
show build/bin/gdn-opt $program --target=sm_80 --emit=ptx -o $ptx
echo "The PTX is in $PWD/$ptx:"
echo "$(grep -c '\.entry' $ptx) kernels, with $(grep -c 'mma\.sync' $ptx) mma.sync," \
  "$(grep -c ldmatrix $ptx) ldmatrix and $(grep -c 'cp\.async\.c[ag]' $ptx) cp.async instructions"

say "That PTX on the emulator, for two short sequences"
show build/bin/gdn run $program --device emu:sm_80 --random --seq-lens 70,9 --check

say "Done. 'build/bin/gdn --help' shows what else the tool does."
