// CUDA C++: the kernels that the back end made, and the headers they include.

#ifndef GDN_TARGET_CUDA_CUDASOURCE_H
#define GDN_TARGET_CUDA_CUDASOURCE_H

#include "gdn/Runtime/Binary.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace gdn {

struct CudaSource {
  std::string text;
  std::vector<KernelInfo> kernels;
};

/// Takes a module that went through `buildCudaPipeline`.
llvm::Expected<CudaSource> translateToCuda(mlir::ModuleOp lowered);

struct DeviceHeader {
  const char *name;
  const char *text;
};

/// The files of templates/, embedded when the library was built.
llvm::ArrayRef<DeviceHeader> getDeviceHeaders();

} // namespace gdn

#endif // GDN_TARGET_CUDA_CUDASOURCE_H
