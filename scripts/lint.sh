#!/usr/bin/env bash
# Installs what is missing and runs every linter, even after one has failed.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

ensure_toolchain
if ! install_with_apt clang-format-22 clang-tidy-22 git shellcheck; then
  for tool in "$LLVM_PREFIX"/bin/clang-{format,tidy} git shellcheck; do
    have "$tool" || fail_with_conda_hint "$tool" clang-tools=22 git shellcheck
  done
fi
ensure_python_packages
# clang-tidy needs the generated headers, and its cache the build's dependencies.
build all

failed=()
lint() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

# on_files PATTERN... -- COMMAND...: the files that git has or would take.
on_files() {
  local patterns=() file files=()
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  while IFS= read -r -d '' file; do
    [[ -f $file ]] && files+=("$file")
  done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  ((${#files[@]} > 0)) || die "git lists no file like ${patterns[*]}"
  "${@:2}" "${files[@]}"
}

lint clang-format on_files '*.cpp' '*.h' '*.cuh' -- "$LLVM_PREFIX/bin/clang-format" --dry-run -Werror
lint "ruff format" .venv/bin/python -m ruff format --diff
lint "ruff check" .venv/bin/python -m ruff check
lint mypy on_files '*.py' ':!test/' -- .venv/bin/python -m mypy
lint shellcheck on_files '*.sh' .ci/run -- shellcheck --external-sources
lint clang-tidy .venv/bin/python scripts/tidy.py --clang-tidy "$LLVM_PREFIX/bin/clang-tidy"

((${#failed[@]} == 0)) || die "these linters failed: ${failed[*]}"
say "All linters passed"
