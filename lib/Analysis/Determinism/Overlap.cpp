// Whether two accesses or two views can touch one element.

#include "Overlap.h"

#include "IndexModel.h"

#include "gdn/Dialect/Tile/IR/Views.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace gdn::determinism {

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

namespace {
/// The positions along one dimension from `begin` to the least of `ends`.
struct Interval {
  Linear begin;
  SmallVector<Linear, 2> ends;
};
} // namespace

/// One interval for each dimension, or none for an op that may touch anything.
static SmallVector<Interval> getWindow(IndexModel &model, Operation *op,
                                       Side side) {
  SmallVector<Interval> window;
  auto addPoint = [&](ValueRange offsets) {
    for (Value offset : offsets) {
      Linear begin = model.evaluate(offset, side);
      window.push_back({begin, {begin + 1}});
    }
  };
  if (auto load = dyn_cast<memref::LoadOp>(op))
    addPoint(load.getIndices());
  if (auto access = dyn_cast<tile::AccessOpInterface>(op)) {
    addPoint(access.getOffsets());
    for (auto [axis, dim] : enumerate(access.getAlong())) {
      auto &[begin, ends] = window[dim];
      ends = {begin + access.getTileType().getDimSize(axis)};
      if (!access.getValid().empty())
        ends.push_back(begin + model.evaluate(access.getValid()[axis], side));
    }
  }
  return window;
}

/// Adds that both accesses run and that their windows intersect.
static void assumeOverlap(IndexModel &model, Operation *first,
                          Operation *second) {
  SmallVector<Interval> a = getWindow(model, first, Side::First);
  SmallVector<Interval> b = getWindow(model, second, Side::Second);
  // Most pairs lie in different columns, which takes no proof.
  auto endsBefore = [](const Interval &x, const Interval &y) {
    return (y.begin - x.ends.front()).getConstant() >= 0;
  };
  for (auto [x, y] : zip(a, b))
    if (endsBefore(x, y) || endsBefore(y, x))
      return model.addEither({});
  model.assumeRunning(first, Side::First);
  model.assumeRunning(second, Side::Second);
  for (auto *beginning : {&a, &b})
    for (auto *ending : {&a, &b})
      for (auto [from, to] : zip(*beginning, *ending))
        for (const Linear &end : to.ends)
          model.add(less(from.begin, end));
}

static bool hasAxis(Launch launch, unsigned axis) {
  if (launch.op)
    return axis < launch.op.getGrid().size();
  return launch.kernel
      .walk([&](tile::ProgramIdOp id) {
        return WalkResult(failure(id.getAxis() == axis));
      })
      .wasInterrupted();
}

std::optional<unsigned> findSharingAxis(Launch launch, Operation *first,
                                        Operation *second) {
  IndexModel model(launch, launch.kernel);
  assumeOverlap(model, first, second);
  for (unsigned axis = 0; axis < tile::kGridRank; ++axis) {
    if (!hasAxis(launch, axis))
      continue;
    Linear a = model.getProgramId(axis, Side::First);
    Linear b = model.getProgramId(axis, Side::Second);
    if (model.allows(less(a, b)) ||
        (first != second && model.allows(less(b, a))))
      return axis;
    model.add(equal(a, b));
  }
  return std::nullopt;
}

bool mayOverlapAcrossIterations(Launch launch, scf::ForOp loop,
                                Operation *first, Operation *second) {
  IndexModel model(launch, loop);
  assumeOverlap(model, first, second);
  Linear earlier = model.evaluate(loop.getInductionVar(), Side::First);
  Linear later = model.evaluate(loop.getInductionVar(), Side::Second);
  if (!loop.getUnsignedCmp())
    return model.allows(less(earlier, later));
  return model.allows(less(earlier, later)) ||
         model.allows(less(later, earlier));
}

bool mayOverlapInProgram(Launch launch, Operation *first, Operation *second) {
  // The two executions part at some loop around both, or at none.
  for (auto loop = first->getParentOfType<scf::ForOp>(); loop;
       loop = loop->getParentOfType<scf::ForOp>()) {
    if (!loop->isAncestor(second))
      continue;
    if (mayOverlapAcrossIterations(launch, loop, first, second) ||
        (first != second &&
         mayOverlapAcrossIterations(launch, loop, second, first)))
      return true;
  }
  if (first == second)
    return false;
  IndexModel model(launch, /*scope=*/nullptr);
  assumeOverlap(model, first, second);
  return model.allows();
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

using Position = SmallVector<Linear>;

/// Any element of `memory`.
static Position pickElement(IndexModel &model, Value memory) {
  Position position;
  for (int64_t dim : llvm::seq(cast<MemRefType>(memory.getType()).getRank())) {
    position.push_back(model.addVariable());
    model.add(within(position.back(), 0, model.getSize(memory, dim)));
  }
  return position;
}

/// Adds that `fine`, an element of `expanded`, is `coarse` once collapsed.
static void relateReshape(IndexModel &model, Value expanded,
                          ArrayRef<ReassociationIndices> groups,
                          const Position &fine, const Position &coarse) {
  for (auto [group, collapsed] : zip_equal(groups, coarse)) {
    Linear flat;
    for (int64_t dim : group)
      flat = model.multiply(flat, model.getSize(expanded, dim)) + fine[dim];
    model.add(equal(flat, collapsed));
  }
}

/// Adds that the element `inner` of `view` is `outer` of the memref it views.
static void relateView(IndexModel &model, Value view, const Position &inner,
                       const Position &outer) {
  if (view.getDefiningOp<memref::CastOp>()) {
    for (auto [a, b] : zip_equal(inner, outer))
      model.add(equal(a, b));
  } else if (auto op = view.getDefiningOp<memref::TransposeOp>()) {
    for (auto [dim, index] : enumerate(inner))
      model.add(equal(index, outer[op.getPermutation().getDimPosition(dim)]));
  } else if (auto op = view.getDefiningOp<memref::ExpandShapeOp>()) {
    relateReshape(model, view, op.getReassociationIndices(), inner, outer);
  } else if (auto op = view.getDefiningOp<memref::CollapseShapeOp>()) {
    relateReshape(model, op.getSrc(), op.getReassociationIndices(), outer,
                  inner);
  } else if (auto op = view.getDefiningOp<tile::FieldOp>()) {
    model.add(equal(inner[0], outer[0]) &&
              within(outer[1], model.evaluate(op.getOffsetAttr()),
                     model.evaluate(Builder(op).getIndexAttr(op.getEnd()))));
  } else if (auto op = view.getDefiningOp<memref::SubViewOp>()) {
    llvm::SmallBitVector dropped = tile::getDroppedDims(op);
    const Linear *kept = inner.begin();
    for (auto [dim, offset, size, stride] : enumerate(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      Linear index = dropped[dim] ? 0 : *kept++;
      model.add(less(index, model.evaluate(size)));
      Linear distance = model.multiply(index, model.evaluate(stride));
      model.add(equal(outer[dim], model.evaluate(offset) + distance));
    }
  }
}

/// Where any element of `memory` lies in its buffer.
static Position pickInBuffer(IndexModel &model, Value memory) {
  Position position = pickElement(model, memory);
  while (Value viewed = getViewed(memory)) {
    // This op measures from the buffer's base, and so escapes other views.
    if (memory.getDefiningOp<memref::ReinterpretCastOp>())
      return pickElement(model, getBuffer(memory));
    Position outer = pickElement(model, viewed);
    relateView(model, memory, position, outer);
    position = std::move(outer);
    memory = viewed;
  }
  return position;
}

bool mayAlias(Value first, Value second) {
  if (getBuffer(first) != getBuffer(second))
    return false;
  IndexModel model(Launch{}, /*scope=*/nullptr);
  Position a = pickInBuffer(model, first);
  Position b = pickInBuffer(model, second);
  for (auto [lhs, rhs] : zip_equal(a, b))
    model.add(equal(lhs, rhs));
  return model.allows();
}

/// Whether some static stride fails to step over all the smaller ones.
static bool hasFoldedLayout(MemRefType type) {
  SmallVector<int64_t> strides;
  int64_t offset;
  if (failed(type.getStridesAndOffset(strides, offset)))
    return true;
  SmallVector<std::pair<uint64_t, uint64_t>> dims;
  for (auto [stride, size] : zip_equal(strides, type.getShape())) {
    if (size == 0)
      return false;
    // How far a dynamic size reaches is the caller's business.
    if (size != 1 && ShapedType::isStatic(stride))
      dims.push_back({std::abs(stride), ShapedType::isStatic(size) ? size : 2});
  }
  llvm::sort(dims);
  uint64_t reach = 0;
  for (auto [stride, size] : dims) {
    if (stride <= reach)
      return true;
    reach = llvm::SaturatingMultiplyAdd(stride, size - 1, reach);
  }
  return false;
}

bool mayAliasItself(Value memory) {
  for (; memory; memory = getViewed(memory)) {
    if (hasFoldedLayout(cast<MemRefType>(memory.getType())) ||
        memory.getDefiningOp<memref::ReinterpretCastOp>())
      return true;
    if (auto view = memory.getDefiningOp<memref::SubViewOp>())
      for (OpFoldResult stride : view.getMixedStrides())
        if (getConstantIntValue(stride).value_or(0) == 0)
          return true;
  }
  return false;
}

} // namespace gdn::determinism
