// The peaks that MFU is measured against.

#ifndef GDN_LIB_FLOPS_COUNTER_GPUS_H
#define GDN_LIB_FLOPS_COUNTER_GPUS_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace gdn {

struct GpuPeak {
  llvm::StringRef name;
  /// Dense, on 16-bit operands.
  double tflops;
};

/// Takes a name as people and nvidia-smi spell it: "h100-pcie", "NVIDIA H100
/// 80GB HBM3". The error lists the known ones.
llvm::Expected<GpuPeak> findGpuPeak(llvm::StringRef name);

} // namespace gdn

#endif // GDN_LIB_FLOPS_COUNTER_GPUS_H
