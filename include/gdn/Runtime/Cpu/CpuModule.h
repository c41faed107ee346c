// Loads the CPU back end's object files and runs their kernels.

#ifndef GDN_RUNTIME_CPU_CPUMODULE_H
#define GDN_RUNTIME_CPU_CPUMODULE_H

#include "gdn/Runtime/Binary.h"
#include "gdn/Runtime/Target.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <memory>
#include <vector>

namespace gdn {

/// The kernels of one Binary, linked into this process until it is destroyed.
class CpuModule {
public:
  /// Refuses code for a target with instructions that this machine lacks.
  static llvm::Expected<std::unique_ptr<CpuModule>> load(const Binary &binary,
                                                         const Target &target);
  ~CpuModule();

  /// Runs `binary.kernels[kernel]` over its grid and waits for it. `slots` are
  /// those that tile.kernel describes, so the last three are the grid. At most
  /// `threads` threads work, the caller among them; 0 means one for each core
  /// that the process may use. Any thread may call this at any time. After an
  /// error no program has run.
  llvm::Error launch(size_t kernel, llvm::ArrayRef<int64_t> slots,
                     int threads) const;

  /// What `threads = 0` stands for.
  static int getDefaultThreadCount();

private:
  struct Linker;
  struct Kernel {
    void (*entry)(const int64_t *slots, int64_t program, void *scratch);
    int64_t scratchBytes;
  };

  CpuModule();

  std::unique_ptr<Linker> linker;
  std::vector<Kernel> kernels;
};

} // namespace gdn

#endif // GDN_RUNTIME_CPU_CPUMODULE_H
