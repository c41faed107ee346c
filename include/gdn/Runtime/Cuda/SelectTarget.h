// Which of our targets a GPU runs.

#ifndef GDN_RUNTIME_CUDA_SELECTTARGET_H
#define GDN_RUNTIME_CUDA_SELECTTARGET_H

#include "gdn/Runtime/Device.h"

namespace gdn::cuda {

/// Sets `target` and `usesPtx`, or else `refusal`, from the other fields.
void selectTarget(GpuInfo &gpu);

} // namespace gdn::cuda

#endif // GDN_RUNTIME_CUDA_SELECTTARGET_H
