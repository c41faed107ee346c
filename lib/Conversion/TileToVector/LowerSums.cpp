// tile.reduce, tile.cumsum and tile.tri_inverse. The order of each sum is fixed
// here, and none depends on the vector width.

#include "KernelLowering.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// Where lanes meet, every target uses this many. LLVM splits such a vector
/// over registers that are narrower.
static constexpr int64_t kFixedLanes = tile::kSizeMultiple;
/// Partial sums down a column: enough to hide the latency of an addition.
static constexpr int64_t kPartialSums = 4;

static Value constant(Emitter &emit, float value) {
  return arith::ConstantOp::create(emit, emit.getF32FloatAttr(value));
}

//===----------------------------------------------------------------------===//
// tile.reduce
//===----------------------------------------------------------------------===//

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

/// Lane `l` takes every sixteenth element from `l` on. Then the upper half of
/// the lanes joins the lower half until one is left.
Value KernelLowering::reduceRow(tile::ReduceOp reduce, Value row) {
  Value input = reduce.getInput();
  Value partial = emit.loop(
      0, getShape(input).back(), kFixedLanes,
      getIdentity(emit, reduce, kFixedLanes), [&](Value column, Values &sum) {
        Value next = read(input, {row, column}, kFixedLanes);
        sum[0] = combine(emit, reduce, sum[0], next);
      })[0];
  for (int64_t half = kFixedLanes / 2; half > 0; half /= 2) {
    auto take = [&](int64_t first) {
      return emit.shuffle(partial, partial,
                          llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value lower = take(0);
    partial = combine(emit, reduce, lower, take(half));
  }
  return emit.extract(partial, 0);
}

/// Partial sum `p` takes every fourth row from `p` on. Then they join in order.
void KernelLowering::reduceColumns(tile::ReduceOp reduce) {
  Value input = reduce.getInput();
  emit.forEachVector(getShape(reduce), lanes, [&](Position at) {
    Values partials =
        emit.loop(0, getShape(input).front(), kPartialSums,
                  Values(kPartialSums, getIdentity(emit, reduce, lanes)),
                  [&](Value row, Values &sums) {
                    for (int64_t p = 0; p < kPartialSums; ++p)
                      sums[p] = combine(
                          emit, reduce, sums[p],
                          read(input, {emit.add(row, p), at.column}, lanes));
                  });
    Value total = partials.front();
    for (Value partial : drop_begin(partials))
      total = combine(emit, reduce, total, partial);
    emit.store(total, buffers.at(reduce), at);
  });
}

void KernelLowering::lower(tile::ReduceOp reduce) {
  if (!isTile(reduce))
    scalars.map(reduce.getResult(), reduceRow(reduce, nullptr));
  else if (reduce.getAxis() == 0)
    reduceColumns(reduce);
  else
    emit.loop(0, getShape(reduce).front(), 1, [&](Value row) {
      emit.store(reduceRow(reduce, row), buffers.at(reduce), {.column = row});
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
