// Folds constants and transposes, and drops what is dead or cannot fail.

#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace gdn::tile {
#define GEN_PASS_DEF_SIMPLIFY
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

struct Simplify : gdn::tile::impl::SimplifyBase<Simplify> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    RequireOp::getCanonicalizationPatterns(patterns, &getContext());
    scf::ForOp::getCanonicalizationPatterns(patterns, &getContext());
    FrozenRewritePatternSet frozen(std::move(patterns));

    // Stopping short of a fixed point would leave correct IR too.
    for (auto kernel : getOperation().getOps<KernelOp>())
      (void)applyPatternsGreedily(kernel, frozen);

    SmallVector<Operation *> requirements;
    getOperation().walk([&](RequireOp op) { requirements.push_back(op); });
    (void)applyOpPatternsGreedily(requirements, frozen,
                                  GreedyRewriteConfig().setStrictness(
                                      GreedyRewriteStrictness::ExistingOps));
  }
};

} // namespace
