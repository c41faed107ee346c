include "mlir/Pass/PassBase.td"

def ConvertGdnToTile : Pass<"convert-gdn-to-tile", "::mlir::ModuleOp"> {
  let summary = "Turn scheduled gdn ops into tile kernels and their launches";
  let description = [{
    Tensor arguments become strided memrefs, slices and reshapes become views,
    and each op's results become workspaces. A function that is on memrefs
    already stays as it is. Needs a schedule on each op.
  }];
  let dependentDialects = ["::gdn::tile::TileDialect"];
}
