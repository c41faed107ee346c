// The name of a compiled program: a hash of all that its code depends on.

#ifndef GDN_RUNTIME_CACHE_KEY_H
#define GDN_RUNTIME_CACHE_KEY_H

#include "gdn/Runtime/Target.h"

#include "llvm/Support/BLAKE3.h"

#include <optional>
#include <vector>

namespace gdn {

using CacheKey = llvm::BLAKE3Result<>;

/// Changes whenever the layout of an entry does.
inline constexpr int64_t kEntryFormat = 4;

/// Hashes named fields. Each is preceded by its length, so no two lists of
/// fields give the same bytes.
class KeyBuilder {
public:
  KeyBuilder &add(llvm::StringRef name, llvm::StringRef value);
  KeyBuilder &add(llvm::StringRef name, int64_t value);
  CacheKey finish() { return hasher.final(); }

private:
  llvm::BLAKE3 hasher;
};

/// All that reaches the compiler, other than the program.
struct CompilerOptions {
  Target target;
  /// The family of schedules; never empty.
  std::string schedule;
  /// No cubin is made.
  bool isPtxOnly = false;
};

/// The tools that do the work. The last two are empty for a CPU.
struct Toolchain {
  /// The compiler's code holds the table of schedules and the options of LLVM
  /// and NVRTC, so this stands for them too.
  std::string compiler;
  std::string nvrtc;
  /// The name and text of each embedded header.
  std::vector<std::pair<llvm::StringRef, llvm::StringRef>> headers;
};

/// `ir` is canonical text without locations. It holds each op's determinism,
/// and any schedule that the author chose.
CacheKey makeCacheKey(llvm::StringRef ir, const CompilerOptions &options,
                      const Toolchain &toolchain);

/// The linker's build ID of the executable or library that holds `address`.
std::optional<std::string> getBuildId(const void *address);

} // namespace gdn

#endif // GDN_RUNTIME_CACHE_KEY_H
