// Makes the tensor maps that a kernel's TMA copies need, from its arguments.

#ifndef GDN_RUNTIME_CUDA_TENSORMAPS_H
#define GDN_RUNTIME_CUDA_TENSORMAPS_H

#include "gdn/Jit.h"
#include "gdn/Runtime/Binary.h"
#include "gdn/Runtime/Cuda/Driver.h"

namespace gdn::cuda {

using TensorMapOutcome = uint64_t TensorMapCounters::*;

/// Unless the outcome is `encoded`, the kernel does without the map.
TensorMapOutcome encodeTensorMap(const LaunchTable &table,
                                 const TensorMapInfo &info,
                                 llvm::ArrayRef<int64_t> slots, TensorMap &map);

} // namespace gdn::cuda

#endif // GDN_RUNTIME_CUDA_TENSORMAPS_H
