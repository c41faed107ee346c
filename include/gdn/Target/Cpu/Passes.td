// The passes that take the CPU's functions from vectors to the LLVM dialect.

#ifndef GDN_TARGET_CPU_PASSES_TD
#define GDN_TARGET_CPU_PASSES_TD

include "mlir/Pass/PassBase.td"

def ExpandMathPass : Pass<"cpu-expand-math", "::mlir::ModuleOp"> {
  let summary = "Replaces exp, log1p and rsqrt with fixed sequences; changes rounding";
  let description = [{
    Works on `f32` scalars and vectors. Every step is an operation that IEEE 754
    defines exactly, so the bits are the same on every processor and in every
    lane. Results are within 2 ulp, but `exp` gives zero below 2^-125.5.

    Upstream's approximations do not fit: they may change with MLIR's version,
    and their `rsqrt` starts from the processor's estimate.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def LowerToLlvmPass : Pass<"cpu-lower-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Converts the CPU's functions to the LLVM dialect";
  let description = [{
    One conversion with upstream's patterns. Scratch becomes a bare pointer,
    which gives each function the signature that the runtime calls. Needs the
    math expanded.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::cf::ControlFlowDialect"];
}

#endif // GDN_TARGET_CPU_PASSES_TD
