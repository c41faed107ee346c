#include "gdn/Dialect/Tile/IR/Divisibility.h"

#include "gdn/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using gdn::tile::kMaxAlignment;

/// Looks `depth` ops deep at most: shared operands would make a full search
/// exponential.
static int64_t findDivisor(OpFoldResult index, int depth) {
  if (std::optional<int64_t> constant = getConstantIntValue(index))
    return std::gcd(*constant % kMaxAlignment, kMaxAlignment);
  if (depth == 0)
    return 1;
  auto of = [&](Value operand) { return findDivisor(operand, depth - 1); };

  auto value = cast<Value>(index);
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return std::min(of(loop.getLowerBound()), of(loop.getStep()));
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MinSIOp,
                      arith::MaxSIOp, arith::RemSIOp>(op))
    return std::min(of(op->getOperand(0)), of(op->getOperand(1)));
  if (isa_and_present<arith::MulIOp>(op))
    return std::min(of(op->getOperand(0)) * of(op->getOperand(1)),
                    kMaxAlignment);
  if (auto select = dyn_cast_if_present<arith::SelectOp>(op))
    return std::min(of(select.getTrueValue()), of(select.getFalseValue()));
  return 1;
}

int64_t gdn::tile::getDivisor(OpFoldResult index) {
  return findDivisor(index, /*depth=*/12);
}
