// The widen-dots pass.

#include "gdn/Conversion/TileToVector/Passes.h"
#include "gdn/Dialect/Tile/IR/Tile.h"

namespace gdn::cpu {
#define GEN_PASS_DEF_WIDENDOTSPASS
#include "gdn/Conversion/TileToVector/Passes.h.inc"
} // namespace gdn::cpu

using namespace mlir;
using namespace gdn;

/// Extends `narrow` where it is defined, so that all its dots can share the
/// result and a loop does not repeat the work.
static Value widen(Value narrow) {
  OpBuilder builder(narrow.getContext());
  builder.setInsertionPointAfterValue(narrow);
  if (auto transpose = narrow.getDefiningOp<tile::TransposeOp>())
    return tile::TransposeOp::create(builder, narrow.getLoc(),
                                     widen(transpose.getInput()));
  Type wide = cast<ShapedType>(narrow.getType()).clone(builder.getF32Type());
  return arith::ExtFOp::create(builder, narrow.getLoc(), wide, narrow);
}

namespace {
struct WidenDots : cpu::impl::WidenDotsPassBase<WidenDots> {
  void runOnOperation() override {
    getOperation().walk([](tile::DotOp dot) {
      if (dot.getLhs().getType().getElementType().isF32())
        return;
      dot.getLhsMutable().assign(widen(dot.getLhs()));
      dot.getRhsMutable().assign(widen(dot.getRhs()));
    });
  }
};
} // namespace
