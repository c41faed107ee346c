#include "Pairs.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace gdn::importer;

namespace {
/// Arithmetic on values of the type `index`.
struct Index {
  Index constant(int64_t number) const {
    return {b, arith::ConstantIndexOp::create(b, value.getLoc(), number)};
  }
  template <typename Op>
  Index apply(Index other) const {
    return {b, Op::create(b, value.getLoc(), value, other.value)};
  }
  Index operator+(Index other) const { return apply<arith::AddIOp>(other); }
  Index operator-(Index other) const { return apply<arith::SubIOp>(other); }
  Index operator*(Index other) const { return apply<arith::MulIOp>(other); }
  Index operator/(Index other) const { return apply<arith::DivSIOp>(other); }

  OpBuilder &b;
  Value value;
};
} // namespace

static Index countPairs(Index length, const Selection &selection, Pairs which) {
  Index one = length.constant(1), two = length.constant(2);
  Index group = length.constant(selection.group);
  // The sum of n / group, for n from 1 to `tokens`.
  auto countGroups = [&](Index tokens) {
    Index whole = tokens / group;
    Index begun = whole * (tokens + one);
    return begun - group * whole * (whole + one) / two;
  };
  if (which == Pairs::Scored)
    return countGroups(length);

  // Past the budget, a query drops a group for each one that is complete.
  Index past = length - length.constant(selection.budget);
  Index dropped =
      group * countGroups(past.apply<arith::MaxSIOp>(length.constant(0)));
  if (selection.hasTail)
    return length * (length + one) / two - dropped;
  return group * countGroups(length) - dropped;
}

Value gdn::importer::emitForPairs(Function &f, Value boundaries,
                                  const Selection &selection, Pairs which,
                                  Value x, function_ref<Value(Value)> emit) {
  OpBuilder &b = f.getBuilder();
  Index edges{b, cast<Value>(f.getSize(boundaries, 0))};
  Index zero = edges.constant(0), one = edges.constant(1);
  Index documents = edges - one;
  auto getEdge = [&](Index number) {
    Value edge =
        tensor::ExtractOp::create(b, f.named("edge"), boundaries, number.value);
    return Index{b, arith::IndexCastOp::create(b, f.named("pairs"),
                                               b.getIndexType(), edge)};
  };
  auto addDocument = [&](OpBuilder &, Location loc, Value number,
                         ValueRange sum) {
    Index start = getEdge({b, number}), end = getEdge(Index{b, number} + one);
    Value result = emit(countPairs(end - start, selection, which).value);
    scf::YieldOp::create(b, loc, f.add(sum[0], f.getElement(result)));
  };
  Value first = f.getElement(x);
  return scf::ForOp::create(b, f.named("all_pairs"), zero.value,
                            documents.value, one.value, first, addDocument)
      .getResult(0);
}
