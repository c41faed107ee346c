// Loads and launches kernels through a LaunchTable, so that a GPU and the
// emulator get the same grids and arguments.

#ifndef GDN_RUNTIME_CUDA_CUDAMODULE_H
#define GDN_RUNTIME_CUDA_CUDAMODULE_H

#include "gdn/Runtime/Binary.h"
#include "gdn/Runtime/Call.h"
#include "gdn/Runtime/Cuda/Driver.h"

namespace gdn::cuda {

/// Where kernels run.
struct Site {
  const LaunchTable &table;
  Context context;
  /// The most blocks that one launch can have along x.
  int64_t maxBlocks;
};

class CudaModule {
public:
  /// `image` is a cubin or PTX.
  static llvm::Expected<std::unique_ptr<CudaModule>>
  load(const Site &site, const std::string &image,
       llvm::ArrayRef<KernelInfo> kernels);
  CudaModule(const CudaModule &) = delete;
  ~CudaModule();

  /// Queues all launches of `call`, and adds to `counters` if there are any.
  llvm::Error launch(const Call &call, Stream stream,
                     TensorMapCounters *counters = nullptr) const;

private:
  struct Kernel {
    KernelInfo info;
    Function function;
  };

  CudaModule(const Site &site, Module module) : site(site), module(module) {}
  llvm::Error addKernel(const KernelInfo &info);
  llvm::Error launch(const Kernel &kernel, int64_t programs, Call::Slots slots,
                     Stream stream, TensorMapCounters *counters) const;

  Site site;
  Module module;
  std::vector<Kernel> kernels;
};

} // namespace gdn::cuda

#endif // GDN_RUNTIME_CUDA_CUDAMODULE_H
