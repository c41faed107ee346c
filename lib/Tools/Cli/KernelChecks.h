// The programs that `gdn doctor` runs.

#ifndef GDN_LIB_TOOLS_CLI_KERNELCHECKS_H
#define GDN_LIB_TOOLS_CLI_KERNELCHECKS_H

#include "gdn/Jit.h"

#include <cstdint>
#include <string>
#include <vector>

namespace gdn::cli {

struct KernelCheck {
  std::string label, ir;
  std::vector<int64_t> lengths;
  /// If set, the check is that `extend` gives the bits of this op, which is
  /// `ir`.
  std::optional<ChunkGatedDeltaRule> extended = std::nullopt;
};

/// Every op in every type, and both packed and batched.
std::vector<KernelCheck> getKernelChecks();

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_KERNELCHECKS_H
