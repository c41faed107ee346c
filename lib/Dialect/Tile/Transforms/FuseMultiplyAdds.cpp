// Fuses products with the sums that use them, in kernels that allow it.

#include "gdn/Dialect/Tile/IR/Roles.h"
#include "gdn/Dialect/Tile/Transforms/Passes.h"

namespace gdn::tile {
#define GEN_PASS_DEF_FUSEMULTIPLYADDS
#include "gdn/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace gdn::tile

using namespace mlir;
using namespace gdn::tile;

namespace {

/// Fuses `sum`, an addition or a subtraction, with the product on its `side`.
bool fuse(Operation *sum, unsigned side) {
  auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
  // From another block, both factors would have to be kept in place of one.
  if (!product || !product->hasOneUse() ||
      product->getBlock() != sum->getBlock())
    return false;

  Operation *previous = sum->getPrevNode();
  ImplicitLocOpBuilder builder(sum->getLoc(), sum);
  Value factor = product.getRhs(), addend = sum->getOperand(1 - side);
  if (isa<arith::SubFOp>(sum)) {
    Value &subtracted = side == 0 ? addend : factor;
    subtracted = builder.createOrFold<arith::NegFOp>(subtracted);
  }
  sum->replaceAllUsesWith(
      math::FmaOp::create(builder, product.getLhs(), factor, addend));
  // The attributes say which warps the sum was meant for.
  for (Operation *op = previous->getNextNode(); op != sum;
       op = op->getNextNode())
    op->setDiscardableAttrs(sum->getDiscardableAttrDictionary());
  sum->erase();
  product.erase();
  return true;
}

struct FuseMultiplyAdds
    : gdn::tile::impl::FuseMultiplyAddsBase<FuseMultiplyAdds> {
  void runOnOperation() override {
    if (!isa_and_present<UnitAttr>(getOperation()->removeAttr(kFuseAttr)))
      return markAllAnalysesPreserved();
    getOperation().walk([](Operation *op) {
      if (isa<arith::AddFOp, arith::SubFOp>(op) && !fuse(op, 1))
        fuse(op, 0);
    });
  }
};

} // namespace
