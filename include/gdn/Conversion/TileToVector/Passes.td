// The passes that take kernels from tiles to loops over vectors.

#ifndef GDN_CONVERSION_TILETOVECTOR_PASSES_TD
#define GDN_CONVERSION_TILETOVECTOR_PASSES_TD

include "mlir/Pass/PassBase.td"

def WidenTilesPass : Pass<"widen-tiles", "::mlir::ModuleOp"> {
  let summary = "Makes dots and transposes work on f32";
  let description = [{
    A CPU multiplies in f32, so each 16-bit operand is extended once and not
    once for each product. A transpose moves to the f32 side of a conversion,
    where it may cancel another or vanish into a dot, and where it no longer
    parts the conversion from its load or store. Exact. Needs verified kernels.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def PlanScratchPass : Pass<"plan-scratch", "::mlir::ModuleOp"> {
  let summary = "Decides which tiles are kept in a thread's scratch, and where";
  let description = [{
    A tile is either *stored* or *fused*. A fused tile is computed, a vector at
    a time, inside the op that consumes it. An op with stored results gets
    `cpu.scratch`, which holds a byte offset for each result, or -1 for a
    scalar. The kernel gets `cpu.scratch_bytes`.

    A loop's argument and result share one place. The yielded tile is computed
    straight into it when the old value is no longer needed. Tiles that are
    never live together may overlap. Needs widened tiles.
  }];
}

def ConvertTileToVectorPass : Pass<"convert-tile-to-vector", "::mlir::ModuleOp"> {
  let summary = "Turns each planned kernel into a function of loops over vectors";
  let description = [{
    Needs expanded spans and `plan-scratch`. Kernel number `n` becomes
    `@gdn_kernel_n(slots, program, scratch)`, and the host function is dropped.
    Scratch is a `memref`. The caller's tensors are reached through pointers,
    because their strides may be negative. `bf16` and `f16` travel as `i16`.

    No result depends on `vector-bits`: lanes run along a result's columns, and
    the few sums that cross lanes always use sixteen.
  }];
  let options = [
    Option<"vectorBits", "vector-bits", "int", "256", "Width of a vector register: 128, 256 or 512">
  ];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::vector::VectorDialect"];
}

#endif // GDN_CONVERSION_TILETOVECTOR_PASSES_TD
