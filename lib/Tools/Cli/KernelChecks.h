// The programs that `gdn doctor` runs.

#ifndef GDN_LIB_TOOLS_CLI_KERNELCHECKS_H
#define GDN_LIB_TOOLS_CLI_KERNELCHECKS_H

#include <cstdint>
#include <string>
#include <vector>

namespace gdn::cli {

struct KernelCheck {
  std::string label, ir;
  std::vector<int64_t> lengths;
};

/// Every op in every type, and both packed and batched.
std::vector<KernelCheck> getKernelChecks();

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_KERNELCHECKS_H
