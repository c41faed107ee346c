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

def ExpandDecayedDots : Pass<"tile-expand-decayed-dots", "::mlir::ModuleOp"> {
  let summary = "Turn decayed products into plain ones, for tensor cores";
  let description = [{
    For `h = 1, 2, 4, ...`, each block of `2 h` rows has a pivot in its middle.
    A pair of rows across it decays by two factors, each at most 1, so one
    `tile.dot` gives all such pairs. The sums of gates are dots too, with
    matrices of zeros and ones.
  }];
  let dependentDialects = ["::gdn::tile::TileDialect"];
}
