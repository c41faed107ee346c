#include "Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace gdn::cpu;

Value Emitter::index(Index value) {
  if (const auto *constant = std::get_if<int64_t>(&value))
    return arith::ConstantIndexOp::create(*this, *constant);
  return std::get<Value>(value);
}

/// Emits the operands in order, which a list of arguments would not promise.
template <typename Op, typename... Leading>
static Value foldBinary(Emitter &emit, Index lhs, Index rhs,
                        Leading... leading) {
  Value first = emit.index(lhs);
  return emit.createOrFold<Op>(leading..., first, emit.index(rhs));
}

Value Emitter::add(Index lhs, Index rhs) {
  return foldBinary<arith::AddIOp>(*this, lhs, rhs);
}
Value Emitter::sub(Index lhs, Index rhs) {
  return foldBinary<arith::SubIOp>(*this, lhs, rhs);
}
Value Emitter::mul(Index lhs, Index rhs) {
  return foldBinary<arith::MulIOp>(*this, lhs, rhs);
}
Value Emitter::divide(Index lhs, Index rhs) {
  return foldBinary<arith::DivUIOp>(*this, lhs, rhs);
}
Value Emitter::min(Index lhs, Index rhs) {
  return foldBinary<arith::MinSIOp>(*this, lhs, rhs);
}
Value Emitter::max(Index lhs, Index rhs) {
  return foldBinary<arith::MaxSIOp>(*this, lhs, rhs);
}
Value Emitter::equal(Index lhs, Index rhs) {
  return foldBinary<arith::CmpIOp>(*this, lhs, rhs, arith::CmpIPredicate::eq);
}

Value Emitter::advance(Value address, Type element, Index count) {
  Value offset = createOrFold<arith::IndexCastOp>(getI64Type(), index(count));
  return LLVM::GEPOp::create(*this, address.getType(), element, address,
                             offset);
}

void Emitter::loop(Index from, Index to, int64_t step,
                   function_ref<void(Value)> body) {
  loop(from, to, step, {}, [&](Value counter, Values &) { body(counter); });
}

Values Emitter::loop(Index from, Index to, int64_t step, ValueRange initial,
                     function_ref<void(Value, Values &)> body) {
  Value lower = index(from), upper = index(to);
  // The callback's builder is this one, moved into the loop.
  auto loop = scf::ForOp::create(
      *this, lower, upper, index(step), initial,
      [&](OpBuilder &, Location, Value counter, ValueRange arguments) {
        Values carried = arguments;
        body(counter, carried);
        scf::YieldOp::create(*this, carried);
      });
  return Values(loop.getResults());
}

void Emitter::branch(Value condition, function_ref<void()> then,
                     function_ref<void()> otherwise) {
  if (std::optional<int64_t> known = getConstantIntValue(condition)) {
    (*known ? then : otherwise)();
    return;
  }
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPoint(branch.thenYield());
  then();
  setInsertionPoint(branch.elseYield());
  otherwise();
}

void Emitter::forEachVector(ArrayRef<int64_t> shape, int64_t lanes,
                            function_ref<void(Position)> body) {
  auto visitRow = [&](Value row) {
    loop(0, shape.back(), lanes, [&](Value column) { body({row, column}); });
  };
  if (shape.size() == 1)
    visitRow(nullptr);
  else
    loop(0, shape.front(), 1, visitRow);
}

Value Emitter::splat(Value scalar, int64_t lanes) {
  return createOrFold<vector::BroadcastOp>(
      VectorType::get(lanes, scalar.getType()), scalar);
}

Value Emitter::count(Value first, int64_t lanes) {
  Value start =
      splat(createOrFold<arith::IndexCastOp>(getI32Type(), first), lanes);
  auto steps = llvm::to_vector(llvm::seq(static_cast<int32_t>(lanes)));
  return createOrFold<arith::AddIOp>(
      start, arith::ConstantOp::create(*this, getI32VectorAttr(steps)));
}

Value Emitter::extract(Value vector, Index lane) {
  return vector::ExtractOp::create(*this, vector,
                                   getAsOpFoldResult(index(lane)));
}

Value Emitter::shuffle(Value first, Value second, ArrayRef<int64_t> lanes) {
  return vector::ShuffleOp::create(*this, first, second, lanes);
}

Value Emitter::joinLanes(Values parts,
                         function_ref<Value(Value, Value)> combine) {
  int64_t width = cast<VectorType>(parts[0].getType()).getNumElements();
  // What is left of two vectors shares one.
  for (int64_t half = width / 2; half > 0; half /= 2) {
    size_t group = std::min<size_t>(parts.size(), 2);
    int64_t size = cast<VectorType>(parts[0].getType()).getNumElements();
    SmallVector<int64_t> lower, upper;
    for (int64_t lane = 0; lane < size * int64_t(group); ++lane)
      (lane & half ? upper : lower).push_back(lane);
    Values joined;
    for (size_t i = 0; i < parts.size(); i += group) {
      Value first = parts[i], second = parts[i + group - 1];
      Value low = shuffle(first, second, lower);
      joined.push_back(combine(low, shuffle(first, second, upper)));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

static Values getIndices(Position at) {
  return at.row ? Values{at.row, at.column} : Values{at.column};
}

/// Converts integers of `from` bits to `to` bits, and leaves all else alone.
template <typename Cast>
static Value resize(Emitter &emit, Value value, unsigned from, unsigned to) {
  if (!getElementTypeOrSelf(value).isInteger(from))
    return value;
  Type type = emit.getIntegerType(to);
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    type = vector.clone(type);
  return Cast::create(emit, type, value);
}

Value Emitter::loadScalar(Value buffer, Position at) {
  Value scalar = memref::LoadOp::create(*this, buffer, getIndices(at));
  return resize<arith::TruncIOp>(*this, scalar, 8, 1);
}

Value Emitter::loadVector(Value buffer, Position at, int64_t lanes) {
  auto type = VectorType::get(lanes, getElementTypeOrSelf(buffer));
  Value vector = vector::LoadOp::create(*this, type, buffer, getIndices(at));
  return resize<arith::TruncIOp>(*this, vector, 8, 1);
}

void Emitter::store(Value value, Value buffer, Position at) {
  value = resize<arith::ExtSIOp>(*this, value, 1, 8);
  if (isa<VectorType>(value.getType()))
    vector::StoreOp::create(*this, value, buffer, getIndices(at));
  else
    memref::StoreOp::create(*this, value, buffer, getIndices(at));
}
