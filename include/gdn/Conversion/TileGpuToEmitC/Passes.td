include "mlir/Pass/PassBase.td"

def ConvertTileGpuToEmitC : Pass<"convert-tilegpu-to-emitc", "::mlir::ModuleOp"> {
  let summary = "Spell kernels out as calls to the primitives in templates/";
  let description = [{
    A tile becomes a per-thread array and a layout a template argument. The host
    function is dropped. Needs layouts, placed buffers, and the waits, barriers
    and fences.
  }];
  let options = [
    Option<"hasStoreMatrix", "stmatrix", "bool", "false", "Whether the GPU has stmatrix">
  ];
  let dependentDialects = ["::mlir::emitc::EmitCDialect"];
}
