// Runs the determinism analysis as a pass.

#include "gdn/Analysis/Determinism.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

namespace gdn::tile {
#define GEN_PASS_DEF_VERIFYDETERMINISM
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

struct VerifyDeterminism
    : gdn::tile::impl::VerifyDeterminismBase<VerifyDeterminism> {
  void runOnOperation() override {
    if (failed(gdn::verifyDeterminism(getOperation())))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
