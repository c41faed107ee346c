#include "Builder/MultiplyAdds.h"

#include "Builder/Tile.h"

using namespace mlir;

namespace gdn::build {

/// Fuses `sum`, an addition or a subtraction, with the product on its `side`.
static bool fuse(Operation *sum, unsigned side) {
  auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
  // From another block, both factors would have to be kept in place of one.
  if (!product || !product->hasOneUse() ||
      product->getBlock() != sum->getBlock())
    return false;

  Operation *previous = sum->getPrevNode();
  Builder builder(sum->getLoc(), sum);
  Tile a(builder, product.getLhs()), b(builder, product.getRhs());
  Tile addend(builder, sum->getOperand(1 - side));
  if (isa<arith::SubFOp>(sum)) {
    Tile &subtracted = side == 0 ? addend : b;
    subtracted = -subtracted;
  }
  sum->getResult(0).replaceAllUsesWith(fma(a, b, addend).getValue());
  // The attributes say which warps the sum was meant for.
  for (Operation *op = previous->getNextNode(); op != sum;
       op = op->getNextNode())
    op->setDiscardableAttrs(sum->getDiscardableAttrDictionary());
  sum->erase();
  product.erase();
  return true;
}

void fuseMultiplyAdds(Region &kernel) {
  kernel.walk([](Operation *op) {
    if (isa<arith::AddFOp, arith::SubFOp>(op) && !fuse(op, 1))
      fuse(op, 0);
  });
}

} // namespace gdn::build
