#include "Builder/Tile.h"

#include "gdn/Dialect/Tile/IR/RareBranches.h"
#include "gdn/Dialect/Tile/IR/Roles.h"

using namespace mlir;

namespace gdn::build {

static Type getTypeOf(ArrayRef<int64_t> shape, Type element) {
  return shape.empty() ? element : RankedTensorType::get(shape, element);
}

template <typename Op, typename... Args>
static Tile make(Builder &builder, Args &&...args) {
  return {builder, builder.createOrFold<Op>(std::forward<Args>(args)...)};
}

ArrayRef<int64_t> Tile::getShape() const {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type ? type.getShape() : ArrayRef<int64_t>();
}

Tile Tile::t() const { return make<tile::TransposeOp>(*builder, value); }

Tile Tile::to(Type element) const {
  Type from = getElementType(), type = getTypeOf(getShape(), element);
  if (from == element)
    return *this;
  if (from.isIndex() || element.isIndex())
    return make<arith::IndexCastOp>(*builder, type, value);
  if (from.isInteger() && element.isF32())
    return make<arith::SIToFPOp>(*builder, type, value);
  if (from.isInteger())
    return element.getIntOrFloatBitWidth() > from.getIntOrFloatBitWidth()
               ? make<arith::ExtSIOp>(*builder, type, value)
               : make<arith::TruncIOp>(*builder, type, value);
  if (element.isF32())
    return make<arith::ExtFOp>(*builder, type, value);
  return make<arith::TruncFOp>(*builder, type, toF32().getValue());
}

Tile Tile::as(Type element) const {
  return make<arith::BitcastOp>(*builder, getTypeOf(getShape(), element),
                                value);
}

Tile filled(Builder &builder, ArrayRef<int64_t> shape, Type element,
            const Operand &value) {
  Tile scalar;
  if (const auto *given = std::get_if<Tile>(&value))
    scalar = *given;
  else if (const auto *real = std::get_if<double>(&value))
    scalar =
        make<arith::ConstantOp>(builder, builder.getFloatAttr(element, *real));
  else
    scalar = make<arith::ConstantOp>(
        builder, builder.getIntegerAttr(element, std::get<int64_t>(value)));
  if (scalar.getShape() == shape)
    return scalar;
  return make<tile::SplatOp>(builder, getTypeOf(shape, element),
                             scalar.getValue());
}

Index index(Builder &builder, const Operand &value) {
  return filled(builder, {}, builder.getIndexType(), value);
}

Tile iota(Builder &builder, int64_t size) {
  return make<tile::IotaOp>(builder, getTypeOf(size, builder.getI32Type()));
}

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

/// Gives both operands one type, at least of the shape `shape`.
static std::pair<Tile, Tile> unify(const Operand &lhs, const Operand &rhs,
                                   ArrayRef<int64_t> shape = {}) {
  Tile model;
  for (const Operand *operand : {&lhs, &rhs})
    if (const auto *tile = std::get_if<Tile>(operand)) {
      model = *tile;
      if (shape.empty())
        shape = tile->getShape();
    }
  assert(model && "one operand must be a value");
  return {filled(model.getBuilder(), shape, model.getElementType(), lhs),
          filled(model.getBuilder(), shape, model.getElementType(), rhs)};
}

template <typename IntegerOp, typename FloatOp = IntegerOp>
static Tile binary(const Operand &lhs, const Operand &rhs) {
  auto [a, b] = unify(lhs, rhs);
  if (isa<FloatType>(a.getElementType()))
    return make<FloatOp>(a.getBuilder(), a.getValue(), b.getValue());
  return make<IntegerOp>(a.getBuilder(), a.getValue(), b.getValue());
}

static Tile compare(arith::CmpIPredicate integer, arith::CmpFPredicate real,
                    const Operand &lhs, const Operand &rhs) {
  auto [a, b] = unify(lhs, rhs);
  if (isa<FloatType>(a.getElementType()))
    return make<arith::CmpFOp>(a.getBuilder(), real, a.getValue(),
                               b.getValue());
  return make<arith::CmpIOp>(a.getBuilder(), integer, a.getValue(),
                             b.getValue());
}

template <typename Op>
static Tile unary(Tile x) {
  return make<Op>(x.getBuilder(), x.getValue());
}

Tile operator+(const Operand &lhs, const Operand &rhs) {
  return binary<arith::AddIOp, arith::AddFOp>(lhs, rhs);
}
Tile operator-(const Operand &lhs, const Operand &rhs) {
  return binary<arith::SubIOp, arith::SubFOp>(lhs, rhs);
}
Tile operator*(const Operand &lhs, const Operand &rhs) {
  return binary<arith::MulIOp, arith::MulFOp>(lhs, rhs);
}
Tile operator/(const Operand &lhs, const Operand &rhs) {
  return binary<arith::DivSIOp, arith::DivFOp>(lhs, rhs);
}
Tile operator%(const Operand &lhs, const Operand &rhs) {
  return binary<arith::RemSIOp>(lhs, rhs);
}
Tile operator&(const Operand &lhs, const Operand &rhs) {
  return binary<arith::AndIOp>(lhs, rhs);
}
Tile operator|(const Operand &lhs, const Operand &rhs) {
  return binary<arith::OrIOp>(lhs, rhs);
}
Tile operator<<(const Operand &lhs, const Operand &rhs) {
  return binary<arith::ShLIOp>(lhs, rhs);
}
Tile operator>>(const Operand &lhs, const Operand &rhs) {
  return binary<arith::ShRUIOp>(lhs, rhs);
}
Tile min(const Operand &lhs, const Operand &rhs) {
  return binary<arith::MinSIOp, arith::MinimumFOp>(lhs, rhs);
}
Tile max(const Operand &lhs, const Operand &rhs) {
  return binary<arith::MaxSIOp, arith::MaximumFOp>(lhs, rhs);
}
Index ceilDiv(const Operand &lhs, const Operand &rhs) {
  return binary<arith::CeilDivSIOp>(lhs, rhs);
}
Tile operator<(const Operand &lhs, const Operand &rhs) {
  return compare(arith::CmpIPredicate::slt, arith::CmpFPredicate::OLT, lhs,
                 rhs);
}
Tile operator<=(const Operand &lhs, const Operand &rhs) {
  return compare(arith::CmpIPredicate::sle, arith::CmpFPredicate::OLE, lhs,
                 rhs);
}
Tile equal(const Operand &lhs, const Operand &rhs) {
  return compare(arith::CmpIPredicate::eq, arith::CmpFPredicate::OEQ, lhs, rhs);
}
Tile operator-(Tile x) { return unary<arith::NegFOp>(x); }
Tile abs(Tile x) { return unary<math::AbsFOp>(x); }
Tile exp(Tile x) { return unary<math::ExpOp>(x); }
Tile exp2(Tile x) { return unary<math::Exp2Op>(x); }
Tile rsqrt(Tile x) { return unary<math::RsqrtOp>(x); }
Tile countLeadingZeros(Tile x) { return unary<math::CountLeadingZerosOp>(x); }

Tile isNan(Tile x) {
  return make<arith::CmpFOp>(x.getBuilder(), arith::CmpFPredicate::UNO,
                             x.getValue(), x.getValue());
}

Tile select(Tile condition, const Operand &ifTrue, const Operand &ifFalse) {
  auto [a, b] = unify(ifTrue, ifFalse, condition.getShape());
  return make<arith::SelectOp>(a.getBuilder(), condition.getValue(),
                               a.getValue(), b.getValue());
}

Tile fma(Tile a, Tile b, Tile addend) {
  return make<math::FmaOp>(a.getBuilder(), a.getValue(), b.getValue(),
                           addend.getValue());
}

/// numerator / (1 + exp(-x)). An exact division would cost a GPU more than the
/// rest of a convolution.
static Tile timesSigmoid(const Operand &numerator, Tile x) {
  auto [a, b] = unify(numerator, 1.0 + exp(-x));
  return make<arith::DivFOp>(a.getBuilder(), a.getValue(), b.getValue(),
                             arith::FastMathFlags::afn);
}

Tile sigmoid(Tile x) { return timesSigmoid(1.0, x); }
Tile silu(Tile x) { return timesSigmoid(x, x); }

Tile softplus(Tile x) {
  return max(x, 0.0) + unary<math::Log1pOp>(exp(-abs(x)));
}

//===----------------------------------------------------------------------===//
// Matrices
//===----------------------------------------------------------------------===//

static Tile broadcast(Tile vector, int axis, ArrayRef<int64_t> shape) {
  return make<tile::BroadcastOp>(vector.getBuilder(),
                                 getTypeOf(shape, vector.getElementType()),
                                 vector.getValue(), axis);
}

Tile scaleRows(Tile matrix, Tile factors) {
  return matrix * broadcast(factors, 1, matrix.getShape());
}
Tile scaleColumns(Tile matrix, Tile factors) {
  return matrix * broadcast(factors, 0, matrix.getShape());
}
Tile rows(Tile vector, int64_t width) {
  int64_t size = vector.getShape()[0];
  return broadcast(vector, 1, {size, width ? width : size});
}
Tile columns(Tile vector, int64_t height) {
  int64_t size = vector.getShape()[0];
  return broadcast(vector, 0, {height ? height : size, size});
}

Tile takeRows(Tile x, Index first, int64_t size, Index count) {
  SmallVector<int64_t> shape(x.getShape());
  shape[0] = size;
  return make<tile::SliceOp>(x.getBuilder(),
                             getTypeOf(shape, x.getElementType()), x.getValue(),
                             first.getValue(), count.getValue());
}

Tile dot(Tile lhs, Tile rhs, Tile accumulator) {
  Builder &builder = lhs.getBuilder();
  if (!accumulator)
    accumulator = filled(builder, {lhs.getShape()[0], rhs.getShape()[1]},
                         builder.getF32Type(), 0.0);
  return make<tile::DotOp>(builder, lhs.getValue(), rhs.getValue(),
                           accumulator.getValue());
}

static Tile reduce(tile::ReduceKind kind, Tile x) {
  return make<tile::ReduceOp>(x.getBuilder(), kind, x.getValue(),
                              uint32_t(x.getShape().size() - 1));
}

Tile sum(Tile x) { return reduce(tile::ReduceKind::Add, x); }
Tile maximum(Tile x) { return reduce(tile::ReduceKind::Max, x); }
Tile cumsum(Tile x) { return unary<tile::CumsumOp>(x); }

Tile dotRows(Tile a, Tile b) {
  Tile total = sum(a.toF32() * b.toF32());
  total.getValue().getDefiningOp()->setAttr(tile::kFuseAttr,
                                            a.getBuilder().getUnitAttr());
  return total;
}

Tile inverseOfUnitLower(Tile x, bool tf32) {
  return make<tile::TriInverseOp>(x.getBuilder(), x.getValue(), tf32);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

namespace {
/// Subscripts, in the form that tile.load and tile.store take.
struct Window {
  SmallVector<Value> offsets, valid;
  SmallVector<int64_t> along, shape;

  Window(Builder &builder, ArrayRef<Subscript> subscripts) {
    for (auto [dim, subscript] : enumerate(subscripts)) {
      if (const auto *range = std::get_if<Range>(&subscript)) {
        offsets.push_back(index(builder, range->offset).getValue());
        valid.push_back(index(builder, range->valid).getValue());
        along.push_back(int64_t(dim));
        shape.push_back(range->size);
      } else if (const auto *position = std::get_if<Index>(&subscript)) {
        offsets.push_back(position->getValue());
      } else {
        offsets.push_back(
            index(builder, std::get<int64_t>(subscript)).getValue());
      }
    }
  }
};
} // namespace

Range onlyIf(Scalar condition, const Range &range) {
  Index valid = index(condition.getBuilder(), range.valid);
  return {range.offset, range.size, select(condition, valid, 0)};
}

Tile load(Memory memory, ArrayRef<Subscript> subscripts) {
  Builder &builder = memory.getBuilder();
  Window window(builder, subscripts);
  if (window.shape.empty())
    return make<memref::LoadOp>(builder, memory.getValue(), window.offsets);
  return make<tile::LoadOp>(
      builder, getTypeOf(window.shape, memory.getElementType()),
      memory.getValue(), window.offsets, window.along, window.valid);
}

template <typename Op>
static void write(Tile tile, Memory memory, ArrayRef<Subscript> subscripts) {
  Builder &builder = memory.getBuilder();
  Window window(builder, subscripts);
  tile = filled(builder, window.shape, tile.getElementType(), tile)
             .to(memory.getElementType());
  Op::create(builder, tile.getValue(), memory.getValue(), window.offsets,
             window.along, window.valid);
}

void store(Tile tile, Memory memory, ArrayRef<Subscript> subscripts) {
  write<tile::StoreOp>(tile, memory, subscripts);
}

void atomicAdd(Tile tile, Memory memory, ArrayRef<Subscript> subscripts) {
  write<tile::AtomicAddOp>(tile, memory, subscripts);
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

static SmallVector<Value> unwrap(ArrayRef<Tile> tiles) {
  return llvm::map_to_vector(tiles, [](Tile tile) { return tile.getValue(); });
}

static Tiles wrap(Builder &builder, ValueRange values) {
  return llvm::map_to_vector(values,
                             [&](Value value) { return Tile(builder, value); });
}

Tiles loop(Index begin, Index end, int64_t step, ArrayRef<Tile> initial,
           function_ref<Tiles(Index, Tiles)> body) {
  Builder &builder = end.getBuilder();
  auto op = scf::ForOp::create(builder, begin.getValue(), end.getValue(),
                               index(builder, step).getValue(), unwrap(initial),
                               [](OpBuilder &, Location, Value, ValueRange) {});
  // Filled once it is in place, so that the body can find its kernel.
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.getBody());
  Tiles next = body({builder, op.getInductionVar()},
                    wrap(builder, op.getRegionIterArgs()));
  scf::YieldOp::create(builder, unwrap(next));
  return wrap(builder, op.getResults());
}

Tiles loop(Index end, int64_t step, ArrayRef<Tile> initial,
           function_ref<Tiles(Index, Tiles)> body) {
  return loop(index(end.getBuilder(), 0), end, step, initial, body);
}

void loop(Index end, int64_t step, function_ref<void(Index)> body) {
  loop(index(end.getBuilder(), 0), end, step, body);
}

void loop(Index begin, Index end, int64_t step,
          function_ref<void(Index)> body) {
  loop(begin, end, step, {}, [&](Index position, Tiles none) {
    body(position);
    return none;
  });
}

void when(Scalar condition, function_ref<void()> then,
          function_ref<void()> otherwise) {
  Builder &builder = condition.getBuilder();
  auto op = scf::IfOp::create(builder, condition.getValue(), bool(otherwise));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.thenBlock());
  then();
  if (otherwise) {
    builder.setInsertionPointToStart(op.elseBlock());
    otherwise();
  }
}

Tiles rarely(Scalar condition, function_ref<Tiles()> then,
             function_ref<Tiles()> otherwise) {
  // The sides are built in place, so that they can find their kernel, and only
  // then are the results' types known.
  Builder &builder = condition.getBuilder();
  auto draft = scf::IfOp::create(builder, TypeRange(), condition.getValue(),
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  for (auto [side, build] :
       llvm::zip_equal(draft->getRegions(), std::array{then, otherwise})) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&side.front());
    scf::YieldOp::create(builder, unwrap(build()));
  }
  auto op = scf::IfOp::create(builder, draft.thenYield().getOperandTypes(),
                              condition.getValue());
  op->setAttr(tile::kRareAttr, builder.getUnitAttr());
  op.getThenRegion().takeBody(draft.getThenRegion());
  op.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return wrap(builder, op.getResults());
}

} // namespace gdn::build
