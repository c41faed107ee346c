// Makes the tensor maps that a kernel's TMA copies need, from its arguments.

#ifndef GDN_RUNTIME_CUDA_TENSORMAPS_H
#define GDN_RUNTIME_CUDA_TENSORMAPS_H

#include "gdn/Runtime/Binary.h"
#include "gdn/Runtime/Cuda/Driver.h"

namespace gdn::cuda {

/// Returns false if TMA cannot address the array: it is empty or too long, a
/// stride is not positive, or the driver refuses. The kernel then does without.
bool encodeTensorMap(const LaunchTable &table, const TensorMapInfo &info,
                     llvm::ArrayRef<int64_t> slots, TensorMap &map);

} // namespace gdn::cuda

#endif // GDN_RUNTIME_CUDA_TENSORMAPS_H
