# shellcheck shell=bash
# The set-up that the other scripts share. Source it; it changes to the root of
# the checkout. Every step does nothing when its work is already done.

set -euo pipefail
readonly CALLER_FOLDER=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly BUILD_PACKAGES=(
  ca-certificates clang-22 cmake libboost-program-options-dev libclang-rt-22-dev
  libdlpack-dev libgmock-dev libgtest-dev libmlir-22-dev libzstd-dev lld-22
  llvm-22 llvm-22-dev llvm-22-tools mlir-22-tools ninja-build python3-venv zlib1g-dev
)
readonly CONDA_PACKAGES=(
  clangxx=22 cmake compiler-rt=22 dlpack gmock gtest libboost-devel lit lld=22
  llvm-tools=22 llvmdev=22 mlir=22 ninja python=3.12 zlib zstd
)
# The version that the pinned torch depends on, so that the two can share .venv.
readonly NVRTC_WHEEL=nvidia-cuda-nvrtc==13.0.88
# A driver for CUDA 12 cannot load what NVRTC 13 makes. The extra [cuda] brings this one.
readonly NVRTC_WHEEL_FOR_CUDA_12=nvidia-cuda-nvrtc-cu12==12.9.86
# The tests also compile with the oldest that we support.
readonly OLDEST_NVRTC_WHEEL=nvidia-cuda-nvrtc-cu12==12.0.76
# The tests compare with FLA, but stock transformers fails on a CPU if it can import that. So it
# has a folder of its own, which only those tests put on the path.
readonly PEER_PACKAGES=(einops==0.8.2 fla-core==0.6.2)
# Its layers are the model code on which `compat.install` is tested. Beside fla-core, every import
# of `fla` would load all its models.
readonly FLA_LAYERS=flash-linear-attention==0.6.2
# vLLM and SGLang pin this one. The binding is built with the newest, and tested under both.
readonly OLDEST_TVM_FFI_WHEEL=apache-tvm-ffi==0.1.11
# The oldest transformers that the patch accepts, and what it needs but the newest does not bring.
readonly OLDEST_TRANSFORMERS=(transformers==5.17.0 huggingface_hub==1.33.0 httpx==0.29.0
  httpcore==1.0.9 certifi)
# TRL, and what it needs beyond requirements-dev.txt. transformers changes course if it finds them.
readonly TRL_PACKAGES=(trl==1.21.0 datasets==5.2.0 dill==0.4.1 multiprocess==0.70.19 pandas==3.1.2
  pyarrow==27.0.0 xxhash==4.1.0)
# Its wheels ask for Python 3.12, but under 3.11 it lacks only one name, which its tests supply.
readonly MEGATRON=(--python-version=3.12 --ignore-requires-python --only-binary=:all:
  megatron-core==0.21.0)

say() { printf '\n==> %s\n' "$*"; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Where LLVM 22 is: in an active conda environment, or else in Debian's place.
if [[ -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/lib/cmake/mlir ]]; then
  : "${LLVM_PREFIX:=$CONDA_PREFIX}"
fi
: "${LLVM_PREFIX:=/usr/lib/llvm-22}"

# Installs those of the given Debian packages that are missing. Fails on other
# systems, with an LLVM from elsewhere, and where apt does not have them all.
install_with_apt() {
  have apt-get && have dpkg-query && [[ $LLVM_PREFIX == /usr/lib/llvm-22 ]] || return 1
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    have sudo || die "Debian packages are missing, and there is no sudo. As root, run:
  apt-get update && apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "Installing with apt-get: ${missing[*]}"
  # One broken source fails the update, though the others may have all we need.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# fail_with_conda_hint "what is missing" EXTRA_CONDA_PACKAGE...
fail_with_conda_hint() {
  die "this needs $1.
On Debian 12 the script installs everything with apt-get. Elsewhere, get it from conda-forge:
  conda create -n gdnjit -c conda-forge ${CONDA_PACKAGES[*]} ${*:2}
  conda activate gdnjit
and run the script again."
}

have_header() {
  local folder
  for folder in "$LLVM_PREFIX/include" /usr/local/include /usr/include; do
    [[ -f $folder/$1 ]] && return
  done
  return 1
}

ensure_toolchain() {
  install_with_apt "${BUILD_PACKAGES[@]}" && return
  local missing=()
  have cmake || missing+=(CMake)
  have ninja || missing+=(Ninja)
  have python3 || missing+=(Python)
  [[ -x $LLVM_PREFIX/bin/clang++ ]] || missing+=("Clang 22")
  [[ -x $LLVM_PREFIX/bin/ld.lld ]] || missing+=("LLD 22")
  [[ -x $LLVM_PREFIX/bin/lit ]] || missing+=(lit)
  [[ -d $LLVM_PREFIX/lib/cmake/mlir ]] || missing+=("MLIR 22")
  have_header boost/program_options.hpp || missing+=(Boost.Program_options)
  have_header dlpack/dlpack.h || missing+=(DLPack)
  have_header gmock/gmock.h || missing+=(GoogleTest)
  ((${#missing[@]} > 0)) || return 0
  local list
  printf -v list '%s, ' "${missing[@]}"
  fail_with_conda_hint "${list%, } (LLVM_PREFIX is $LLVM_PREFIX)"
}

# build [TARGET...]
build() {
  ensure_toolchain
  # A build folder holds absolute paths, so one that was moved starts afresh.
  local source
  source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' build/CMakeCache.txt 2>/dev/null || true)
  if [[ ! -f build/build.ninja || ! $source -ef . ]]; then
    say "Configuring in build/"
    cmake --fresh -S . -B build -G Ninja -DLLVM_PREFIX="$LLVM_PREFIX"
  fi
  say "Building (the first time takes minutes)"
  cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
}

# pip_install "what, in words" PIP_ARGUMENT...
pip_install() {
  say "Installing into .venv with pip: $1"
  if ! .venv/bin/python -m pip --version &>/dev/null; then
    python3 -m venv --clear .venv
  fi
  .venv/bin/python -m pip install --disable-pip-version-check --progress-bar off "${@:2}"
}

ensure_python_packages() {
  local installed=.venv/installed-requirements.txt
  cmp -s requirements-dev.txt $installed && .venv/bin/python -c '' && return
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail_with_conda_hint "Python 3.11 or later, and python3 is $(python3 --version)"
  pip_install "$(grep '^[a-z]' requirements-dev.txt | xargs) (about 5 GB)" -r requirements-dev.txt
  cp requirements-dev.txt $installed
}

# ensure_packages_apart NAME PACKAGE...: in .venv/NAME, where only the tests that want them look.
ensure_packages_apart() {
  local folder=.venv/$1
  shift
  [[ $(cat "$folder/installed.txt" 2>/dev/null) == "$*" ]] && return
  rm -rf "$folder"
  pip_install "$*, under $folder" --no-deps --target "$folder" "$@"
  echo "$*" >"$folder/installed.txt"
}

ensure_vllm() {
  local packages
  mapfile -t packages < <(grep '^[a-z]' test/python/serving/requirements.txt)
  # Few of its modules are ever imported, and its binaries not at all without a GPU.
  ensure_packages_apart vllm --no-compile "${packages[@]}"
  find .venv/vllm/vllm \( -name '*.abi3.so' -o -name vllm-rs \) -size +3M -delete
}

ensure_test_packages() {
  ensure_packages_apart peers "${PEER_PACKAGES[@]}"
  ensure_packages_apart fla-layers $FLA_LAYERS
  ensure_packages_apart oldest-tvm-ffi $OLDEST_TVM_FFI_WHEEL
  ensure_packages_apart oldest-transformers "${OLDEST_TRANSFORMERS[@]}"
  ensure_packages_apart trl "${TRL_PACKAGES[@]}"
  ensure_packages_apart megatron "${MEGATRON[@]}"
  ensure_vllm
  ensure_packages_apart oldest-nvrtc $OLDEST_NVRTC_WHEEL
  ensure_packages_apart extra-nvrtc $NVRTC_WHEEL_FOR_CUDA_12
}

# For the GPU kit. A host with another Python than 3.12 must have its own tvm-ffi.
ensure_kit_wheels() {
  local folder=.venv/kit-wheels wheels
  wheels=("$(grep ^apache-tvm-ffi requirements-dev.txt)" "${PEER_PACKAGES[1]}")
  [[ $(cat $folder/downloaded.txt 2>/dev/null) == "${wheels[*]}" ]] && return
  say "Downloading with pip: ${wheels[*]}"
  rm -rf $folder
  .venv/bin/python -m pip download --disable-pip-version-check --quiet --no-deps \
    --only-binary :all: --python-version 3.12 --dest $folder "${wheels[@]}"
  echo "${wheels[*]}" >$folder/downloaded.txt
}

# Makes .venv import gdnjit from python/, which finds its binding in build/.
link_python_package() {
  local packages
  packages=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  echo "$PWD/python" >"$packages/gdnjit.pth"
}

# Call after `build`: the library itself knows best where NVRTC may be.
ensure_nvrtc() {
  local probe=(build/bin/gdn-opt examples/tile_rmsnorm.mlir --target=sm_80 --emit=ptx -o /dev/null)
  if [[ -z ${GDN_NVRTC:-} ]]; then
    # If the driver is for CUDA 12 and there is no NVRTC 12, a warning names the wheel.
    local warnings
    warnings=$(build/bin/gdn run examples/tile_rmsnorm.mlir --random --seq-lens 1 \
      --cache-mode off 2>&1 >/dev/null) || true
    if [[ $warnings == *"${NVRTC_WHEEL_FOR_CUDA_12%==*}"* ]]; then
      pip_install "NVIDIA's $NVRTC_WHEEL_FOR_CUDA_12, for this driver" $NVRTC_WHEEL_FOR_CUDA_12
    elif "${probe[@]}" 2>/dev/null; then
      return 0
    else
      pip_install "NVIDIA's $NVRTC_WHEEL, since no NVRTC was found" $NVRTC_WHEEL
    fi
  fi
  "${probe[@]}" || die "NVRTC does not work"
}

# Sets $rebuild and $output from the arguments of a script that packs.
# shellcheck disable=SC2034
parse_packing_options() {
  output=$PWD/dist rebuild=true
  while (($# > 0)); do
    if [[ $1 == --no-build ]]; then
      rebuild=false
    elif [[ $1 == --output && $# -ge 2 ]]; then
      output=$(cd "$CALLER_FOLDER" && realpath -m "$2")
      shift
    else
      echo "Usage: $0 [--no-build] [--output FOLDER]    (the default folder is dist/)" >&2
      exit 2
    fi
    shift
  done
}
