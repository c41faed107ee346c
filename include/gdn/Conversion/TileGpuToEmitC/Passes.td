include "mlir/Pass/PassBase.td"

def ConvertTileGpuToEmitC : Pass<"convert-tilegpu-to-emitc", "::mlir::ModuleOp"> {
  let summary = "Spell kernels out as calls to the primitives in templates/";
  let description = [{
    A tile becomes a per-thread array and a layout a template argument. The host
    function is dropped.
  }];
  let options = [
    Option<"capability", "capability", "int", "80", "The GPU's, as in 90">
  ];
  let dependentDialects = ["::mlir::emitc::EmitCDialect"];
}
