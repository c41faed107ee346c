#include "LayoutInference.h"

#include "gdn/Dialect/Tile/IR/FusedSums.h"
#include "gdn/Dialect/Tile/IR/Roles.h"

using namespace mlir;

namespace gdn::tilegpu {

/// Leaves scalars alone.
static void setLayout(Value value, LayoutAttr layout) {
  if (auto type = dyn_cast<TileType>(value.getType()))
    value.setType(type.cloneWithEncoding(layout));
}

LayoutInference::LayoutInference(Block &body, int64_t warps)
    : body(body), warps(warps), hasProducts(isRole()) {
  int64_t largest = 0;
  body.walk([&](Operation *op) {
    hasProducts |= isa<tile::DotOp, tile::TriInverseOp>(op);
    if (auto access = dyn_cast<tile::AccessOpInterface>(op)) {
      TileType type = access.getTileType();
      run16 = std::max(run16,
                       8 * tile::kMaxAlignment / type.getElementTypeBitWidth());
      largest = std::max(largest, type.getNumElements());
    }
  });
  // Shorter runs are better than threads that never have one of their own.
  if (!hasProducts)
    run16 = std::clamp<int64_t>(largest / (kLanes * warps), 1, run16);
}

LayoutAttr LayoutInference::getDefault(TileType type) const {
  if (!hasProducts)
    return getBlockedLayout(type, warps, run16);
  return type.getRank() == 2 ? getMmaLayout(type, warps)
                             : getWarpLayout(type, warps);
}

/// For sums down the columns of a matrix, which the warps share out. If each
/// has too few for an accumulator's layout, their lanes take the rows.
static LayoutAttr getColumnsLayout(TileType type, int64_t warps) {
  int64_t columns = type.getDimSize(1), run = columns / warps;
  if (run >= tile::kSizeMultiple) {
    TileType swapped = transpose(type);
    return getLayout(
        transpose(swapped.cloneWithEncoding(getMmaLayout(swapped, warps))));
  }
  SmallVector<int64_t> registers, lanes, warpBases;
  for (int64_t basis = 1; basis < type.getNumElements(); basis *= 2)
    (basis < run || basis >= kLanes * columns ? registers
     : basis < columns                        ? warpBases
                                              : lanes)
        .push_back(basis);
  lanes.resize(llvm::Log2_64(kLanes), 0);
  return LayoutAttr::get(type.getContext(), registers, lanes, warpBases);
}

LayoutAttr LayoutInference::getInputLayout(tile::ReduceOp op) const {
  TileType type = op.getInput().getType();
  // A matrix that is set aside is as good as a free one, and must be summed in
  // the same order.
  auto swap = op.getInput().getDefiningOp<tile::TransposeOp>();
  Operation *source = swap ? swap.getInput().getDefiningOp() : nullptr;
  if (!getLayout(type) || (source && source->hasAttr(tile::kAsideAttr)))
    type = type.cloneWithEncoding(tile::getNarrowFactors(op).empty()
                                      ? getDefault(type)
                                      : getMmaLayout(type, warps));
  if (isWithinWarp(type, op.getAxis()))
    return getLayout(type);
  // Blocked, each warp might have to hold the whole matrix.
  if (hasProducts && type.getRank() == 2 && op.getAxis() == 0 &&
      warps <= type.getDimSize(1))
    return getColumnsLayout(type, warps);
  // A role reads these from shared memory, where long runs of f32 meet in
  // banks.
  return getBlockedLayout(type, warps, isRole() ? 1 : run16, op.getAxis());
}

LayoutAttr LayoutInference::inferResult(Operation *op) const {
  auto type = cast<TileType>(op->getResult(0).getType());
  if (isa<tile::DotOp, tile::TriInverseOp>(op))
    return getMmaLayout(type, warps);
  if (isa<tile::CumsumOp>(op))
    return getWarpLayout(type, warps);
  if (auto reduce = dyn_cast<tile::ReduceOp>(op))
    return removeAxis(
        reduce.getInput().getType().cloneWithEncoding(getInputLayout(reduce)),
        reduce.getAxis());
  if (auto swap = dyn_cast<tile::TransposeOp>(op)) {
    TileType input = swap.getInput().getType();
    return getLayout(input) ? getLayout(transpose(input)) : nullptr;
  }
  if (!op->hasTrait<OpTrait::Elementwise>())
    return nullptr;
  for (Type operand : op->getOperandTypes())
    if (LayoutAttr layout = getLayout(operand))
      return layout;
  if (type.getRank() == 2 && op->hasAttr(tile::kAsideAttr))
    return getDefault(type);
  // In the layout of a broadcast, every row would compute these again.
  bool costly = isa<math::ExpOp, math::Exp2Op, math::Log1pOp, math::RsqrtOp,
                    arith::DivFOp>(op);
  return costly && type.getRank() == 1 ? getDefault(type) : nullptr;
}

void LayoutInference::infer(scf::ForOp loop) {
  // A carried tile takes the layout that the body gives it if left alone.
  for (Value carried : loop.getRegionIterArgs())
    setLayout(carried, nullptr);
  if (loop.getNumResults() != 0)
    infer(*loop.getBody());
  for (auto [carried, yielded, result] :
       llvm::zip_equal(loop.getRegionIterArgs(), loop.getYieldedValues(),
                       loop.getResults()))
    if (auto type = dyn_cast<TileType>(yielded.getType())) {
      LayoutAttr layout = getLayout(type) ? getLayout(type) : getDefault(type);
      setLayout(carried, layout);
      setLayout(result, layout);
    }
  infer(*loop.getBody());
}

void LayoutInference::infer(scf::IfOp branch) {
  for (Region &side : branch->getRegions())
    for (Block &block : side)
      infer(block);
  for (OpResult result : branch.getResults()) {
    LayoutAttr layout = getDefault(cast<TileType>(result.getType()));
    // The second side prevails, since it is the usual one of a rare branch.
    for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()})
      if (LayoutAttr given =
              getLayout(yield.getOperand(result.getResultNumber()).getType()))
        layout = given;
    setLayout(result, layout);
  }
}

void LayoutInference::infer(Block &block) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      infer(loop);
    else if (auto branch = dyn_cast<scf::IfOp>(op))
      infer(branch);
    else if (op.getNumResults() == 1 && isa<TileType>(op.getResultTypes()[0]))
      setLayout(op.getResult(0), inferResult(&op));
  }
}

} // namespace gdn::tilegpu
