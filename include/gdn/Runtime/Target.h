// What a program is compiled for.

#ifndef GDN_RUNTIME_TARGET_H
#define GDN_RUNTIME_TARGET_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <string>

namespace gdn {

struct Target {
  /// "cpu", or a GPU's architecture such as "sm_90a".
  std::string name;

  /// GPU: the compute capability, as in 90. Zero for a CPU.
  int capability = 0;
  /// GPU: whether it has `stmatrix`, and `wgmma`, which later GPUs lack again.
  bool hasStoreMatrix = false, hasWgmma = false;
  /// GPU: the most shared memory that one block can have.
  int64_t sharedBytes = 0;

  /// CPU: LLVM's triple, model and sorted, comma-separated features.
  std::string triple, cpu, features;
  /// CPU: the width of the vectors to use.
  int vectorBits = 0;

  bool isCuda() const { return capability != 0; }

  /// Accepts "cpu" for this machine, "cpu:MODEL" for one of LLVM's processor
  /// models such as "cpu:x86-64-v3", and the names in `getCudaTargets`.
  static llvm::Expected<Target> parse(llvm::StringRef name);
  static llvm::ArrayRef<Target> getCudaTargets();
};

} // namespace gdn

#endif // GDN_RUNTIME_TARGET_H
