// The widen-tiles pass.

#include "gdn/Conversion/TileToVector/Passes.h"
#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace gdn::cpu {
#define GEN_PASS_DEF_WIDENTILESPASS
#include "gdn/Conversion/TileToVector/Passes.h.inc"
} // namespace gdn::cpu

using namespace mlir;
using namespace gdn;

/// Extends `narrow` where it is defined, so that all who want that can share
/// the result and a loop does not repeat the work.
static Value widen(Value narrow, PatternRewriter &rewriter) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPointAfterValue(narrow);
  Type wide = cast<ShapedType>(narrow.getType()).clone(rewriter.getF32Type());
  return arith::ExtFOp::create(rewriter, narrow.getLoc(), wide, narrow);
}

/// dot(a, b) -> dot(extf(a), extf(b))
static LogicalResult widenOperands(tile::DotOp dot, PatternRewriter &rewriter) {
  if (dot.getLhs().getType().getElementType().isF32())
    return rewriter.notifyMatchFailure(dot, "the operands are f32");
  Value lhs = widen(dot.getLhs(), rewriter);
  Value rhs = widen(dot.getRhs(), rewriter);
  rewriter.replaceOpWithNewOp<tile::DotOp>(dot, lhs, rhs, dot.getAccumulator());
  return success();
}

/// extf(transpose(x)) -> transpose(extf(x))
static LogicalResult extendFirst(arith::ExtFOp extend,
                                 PatternRewriter &rewriter) {
  auto transpose = extend.getIn().getDefiningOp<tile::TransposeOp>();
  if (!transpose)
    return rewriter.notifyMatchFailure(extend, "the input is no transpose");
  Value wide = widen(transpose.getInput(), rewriter);
  rewriter.setInsertionPoint(transpose);
  rewriter.replaceOpWithNewOp<tile::TransposeOp>(extend, wide);
  return success();
}

/// transpose(truncf(x)) -> truncf(transpose(x))
static LogicalResult roundLast(tile::TransposeOp transpose,
                               PatternRewriter &rewriter) {
  auto round = transpose.getInput().getDefiningOp<arith::TruncFOp>();
  if (!round)
    return rewriter.notifyMatchFailure(transpose, "the input is no truncf");
  Value wide =
      tile::TransposeOp::create(rewriter, transpose.getLoc(), round.getIn());
  rewriter.replaceOpWithNewOp<arith::TruncFOp>(transpose, transpose.getType(),
                                               wide);
  return success();
}

namespace {
struct WidenTiles : cpu::impl::WidenTilesPassBase<WidenTiles> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(widenOperands).add(extendFirst).add(roundLast);
    // Top down, so that a transpose meets its truncf before its extf.
    if (failed(applyPatternsGreedily(
            getOperation(), std::move(patterns),
            GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};
} // namespace
