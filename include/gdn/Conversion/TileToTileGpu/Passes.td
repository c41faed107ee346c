include "mlir/Pass/PassBase.td"

def ConvertTileToTileGpu : Pass<"convert-tile-to-tilegpu", "::gdn::tile::KernelOp"> {
  let summary = "Give every tile a layout, and put products on tensor cores";
  let description = [{
    Products, reductions and loops fix layouts, which spread through the
    elementwise ops that follow. A tile that nothing fixes is made afresh in
    each layout that is wanted. All other conflicts, and every right operand, go
    through shared memory. The order of a sum never depends on alignment. Needs
    a verified kernel with expanded spans, whose sizes are powers of two.
  }];
  let dependentDialects = ["::gdn::tilegpu::TileGpuDialect"];
}
