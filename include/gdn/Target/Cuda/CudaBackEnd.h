// The CUDA back end: from verified tile IR to PTX and a cubin.

#ifndef GDN_TARGET_CUDA_CUDABACKEND_H
#define GDN_TARGET_CUDA_CUDABACKEND_H

#include "gdn/Runtime/Target.h"
#include "gdn/Target/Cuda/CudaSource.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace gdn {

void registerCudaDialects(mlir::DialectRegistry &registry);
void registerCudaPasses();

/// Lowers a module's kernels to EmitC and drops its host function.
void buildCudaPipeline(mlir::OpPassManager &passes, const Target &target);

/// Takes a module that went through `buildCudaPipeline`. `log`, if given,
/// receives NVRTC's report of each kernel's registers and spills.
llvm::Expected<Binary> compileCuda(mlir::ModuleOp lowered, const Target &target,
                                   std::string *log = nullptr);

} // namespace gdn

#endif // GDN_TARGET_CUDA_CUDABACKEND_H
