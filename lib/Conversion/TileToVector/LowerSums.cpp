// tile.reduce, tile.cumsum and tile.tri_inverse. The order of each sum is fixed
// here, and none depends on the vector width.

#include "KernelLowering.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// Where lanes meet, every target uses this many. LLVM splits such a vector
/// over registers that are narrower.
static constexpr int64_t kFixedLanes = tile::kSizeMultiple;
/// Rows that are reduced side by side: enough to hide the latency of an
/// addition, and to fill the registers in which their lanes meet.
static constexpr int64_t kRowsAtOnce = 4;

static Value constant(Emitter &emit, float value) {
  return arith::ConstantOp::create(emit, emit.getF32FloatAttr(value));
}

//===----------------------------------------------------------------------===//
// tile.reduce
//===----------------------------------------------------------------------===//

// Both axes have one order, so a matrix and its transpose give the same sums.
// Partial sum `p` takes every sixteenth element from `p` on. Then the upper
// half of the partial sums joins the lower half, until one is left.

static Value getIdentity(Emitter &emit, tile::ReduceOp reduce, int64_t lanes) {
  bool add = reduce.getKind() == tile::ReduceKind::Add;
  return emit.splat(
      constant(emit, add ? -0.0F : -std::numeric_limits<float>::infinity()),
      lanes);
}

static Value combine(Emitter &emit, tile::ReduceOp reduce, Value lhs,
                     Value rhs) {
  if (reduce.getKind() == tile::ReduceKind::Add)
    return arith::AddFOp::create(emit, lhs, rhs);
  return arith::MaximumFOp::create(emit, lhs, rhs);
}

/// Gives a vector with one lane for each of `rows`.
Value KernelLowering::reduceRows(tile::ReduceOp reduce, ValueRange rows) {
  Value input = reduce.getInput();
  Values parts =
      emit.loop(0, getShape(input).back(), kFixedLanes,
                Values(rows.size(), getIdentity(emit, reduce, kFixedLanes)),
                [&](Value column, Values &sums) {
                  emitPrefetches(reduce, input, {rows[0], column},
                                 {std::ssize(rows), kFixedLanes});
                  for (auto [sum, row] : llvm::zip(sums, rows))
                    sum = combine(emit, reduce, sum,
                                  read(input, {row, column}, kFixedLanes));
                });
  return emit.joinLanes(parts, [&](Value lhs, Value rhs) {
    return combine(emit, reduce, lhs, rhs);
  });
}

/// The even partial sums meet the odd ones only at the end, so the two kinds
/// take turns in the registers.
void KernelLowering::reduceColumns(tile::ReduceOp reduce) {
  Value input = reduce.getInput(), identity = getIdentity(emit, reduce, lanes);
  emit.forEachVector(getShape(reduce), lanes, [&](Position at) {
    auto addRows = [&](Value first, Values &sums) {
      // The even rows of sixteen count as the first eight.
      Value half =
          emit.mul(emit.createOrFold<arith::AndIOp>(first, emit.index(1)),
                   std::ssize(sums));
      emitPrefetches(reduce, input, {emit.add(first, half), at.column},
                     {std::ssize(sums), lanes});
      for (auto [i, sum] : enumerate(sums)) {
        Position next{emit.add(first, 2 * int64_t(i)), at.column};
        sum = combine(emit, reduce, sum, read(input, next, lanes));
      }
    };
    auto addKind = [&](Value parity, Values &total) {
      Values sums = emit.loop(parity, getShape(input).front(), kFixedLanes,
                              Values(kFixedLanes / 2, identity), addRows);
      for (size_t half = sums.size() / 2; half > 0; half /= 2)
        for (size_t i = 0; i < half; ++i)
          sums[i] = combine(emit, reduce, sums[i], sums[i + half]);
      total[0] = combine(emit, reduce, total[0], sums[0]);
    };
    emit.store(emit.loop(0, 2, 1, identity, addKind)[0], buffers.at(reduce),
               at);
  });
}

void KernelLowering::lower(tile::ReduceOp reduce) {
  if (!isTile(reduce))
    return scalars.map(reduce.getResult(),
                       emit.extract(reduceRows(reduce, Values{nullptr}), 0));
  if (reduce.getAxis() == 0)
    return reduceColumns(reduce);
  emit.loop(0, getShape(reduce).front(), kRowsAtOnce, [&](Value first) {
    Values rows;
    for (int64_t i = 0; i < kRowsAtOnce; ++i)
      rows.push_back(emit.add(first, i));
    emit.store(reduceRows(reduce, rows), buffers.at(reduce), {.column = first});
  });
}

//===----------------------------------------------------------------------===//
// Recurrences
//===----------------------------------------------------------------------===//

void KernelLowering::lower(tile::CumsumOp cumsum) {
  emit.loop(0, getShape(cumsum).front(), 1, constant(emit, -0.0F),
            [&](Value column, Values &sum) {
              Position at{.column = column};
              sum[0] = arith::AddFOp::create(emit, sum[0],
                                             readScalar(cumsum.getInput(), at));
              emit.store(sum[0], buffers.at(cumsum), at);
            });
}

/// Forward substitution: T[i, :] = I[i, :] - sum over j < i of L[i, j] T[j, :].
/// A strip of columns skips the rows `j` above it, where T is zero.
void KernelLowering::lower(tile::TriInverseOp inverse) {
  Value result = buffers.at(inverse);
  Value zeros = emit.splat(constant(emit, 0), kFixedLanes);
  Value ones = emit.splat(constant(emit, 1), kFixedLanes);
  emit.forEachVector(getShape(inverse), kFixedLanes, [&](Position at) {
    Value diagonal =
        emit.splat(arith::IndexCastOp::create(emit, emit.getI32Type(), at.row),
                   kFixedLanes);
    Value columns = emit.count(at.column, kFixedLanes);
    auto where = [&](arith::CmpIPredicate predicate, Value yes, Value no) {
      Value mask = arith::CmpIOp::create(emit, predicate, columns, diagonal);
      return arith::SelectOp::create(emit, mask, yes, no).getResult();
    };
    Value identity = where(arith::CmpIPredicate::eq, ones, zeros);
    Value row =
        emit.loop(at.column, at.row, 1, identity, [&](Value j, Values &sum) {
          Value entry = readScalar(inverse.getInput(), {at.row, j});
          Value factor =
              arith::NegFOp::create(emit, emit.splat(entry, kFixedLanes));
          sum[0] = math::FmaOp::create(
              emit, factor,
              emit.loadVector(result, {j, at.column}, kFixedLanes), sum[0]);
        })[0];
    // A NaN in L times a zero of T must not leave the lower triangle.
    emit.store(where(arith::CmpIPredicate::slt, row, identity), result, at);
  });
}
