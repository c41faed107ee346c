// A compiled program, and its bytes on disk:
//
//   magic (8) | format (8) | key (32) | length of the body (8) | body |
//   BLAKE3 of all before (32)
//
// Numbers are little-endian. The body holds the target's name, the launch plan,
// the Binary and the tile IR; strings and lists are preceded by their length.

#ifndef GDN_RUNTIME_CACHE_ENTRY_H
#define GDN_RUNTIME_CACHE_ENTRY_H

#include "gdn/Runtime/Binary.h"
#include "gdn/Runtime/Cache/Key.h"
#include "gdn/Runtime/LaunchPlan.h"

namespace gdn {

/// All that the runtime needs of a program.
struct CompiledProgram {
  std::string target;
  LaunchPlan plan;
  Binary binary;
  /// The module before the back end, from which a run's cost is counted.
  std::string tileIr;
};

inline constexpr size_t kEntryHeaderBytes = 56;

std::string encodeEntry(const CacheKey &key, const CompiledProgram &program);

/// Checks what the start of an entry says against the size of its file and the
/// key that it was found under, so that the rest need not be read in vain.
llvm::Error checkEntryHeader(llvm::StringRef header, uint64_t fileBytes,
                             const CacheKey &key);

llvm::Expected<CompiledProgram> decodeEntry(llvm::StringRef bytes,
                                            const CacheKey &key);

} // namespace gdn

#endif // GDN_RUNTIME_CACHE_ENTRY_H
