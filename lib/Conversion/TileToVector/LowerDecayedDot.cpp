// tile.decayed_dot and its backward, with lanes along the columns.
//
// A few rows of `rhs` at a time pass down the later rows, and each of those
// multiplies them by its exp(gates). They are then called aged. No sum's order
// depends on the vector width, or on how many rows pass together.

#include "KernelLowering.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

static Value zeros(Emitter &emit, int64_t lanes) {
  return emit.splat(arith::ConstantOp::create(emit, emit.getF32FloatAttr(0)),
                    lanes);
}

static Value multiply(Emitter &emit, Value a, Value b) {
  return arith::MulFOp::create(emit, a, b);
}

static Value multiplyAdd(Emitter &emit, Value a, Value b, Value addend) {
  return math::FmaOp::create(emit, a, b, addend);
}

/// A buffer on the stack of the function that has `scratch`, for one op's use.
static Value allocate(Emitter &emit, Value scratch, ArrayRef<int64_t> shape) {
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(scratch.getParentBlock());
  return memref::AllocaOp::create(
      emit, getBufferType(RankedTensorType::get(shape, emit.getF32Type())),
      emit.getI64IntegerAttr(kCacheLine));
}

static void clear(Emitter &emit, Value buffer, Value tile, int64_t lanes) {
  emit.forEachVector(getShape(tile), lanes, [&](Position at) {
    emit.store(zeros(emit, lanes), buffer, at);
  });
}

Value KernelLowering::exponentiate(Value gates) {
  Value decays = allocate(emit, scratch, getShape(gates));
  int64_t step = getStep(gates);
  emit.forEachVector(getShape(gates), step, [&](Position at) {
    emit.store(math::ExpOp::create(emit, read(gates, at, step)), decays, at);
  });
  return decays;
}

/// Each product is a sum as tile.reduce orders it, of fused multiply-adds.
void KernelLowering::lower(tile::DecayedDotOp dot) {
  constexpr int64_t kWidth = tile::kSizeMultiple;
  // Their sums must fit in the registers.
  int64_t together = lanes == kWidth ? 4 : 2;
  ArrayRef<int64_t> shape = getShape(dot.getGates());
  Value decays = exponentiate(dot.getGates());
  Value aged = allocate(emit, scratch, {together, shape[1]});
  for (Value product : dot.getProducts())
    clear(emit, buffers.at(product), product, lanes);

  // `own` says which of the passing rows `row` is, if it is below `together`.
  auto addRow = [&](Value first, Value row, int64_t own) {
    auto addColumns = [&](Value column, Values &sums) {
      Position at{row, column};
      Value decay = emit.loadVector(decays, at, kWidth);
      Values lhs = llvm::map_to_vector(
          dot.getLhs(), [&](Value x) { return read(x, at, kWidth); });
      for (int64_t j = 0; j < std::min(own + 1, together); ++j) {
        Position place{emit.index(j), column};
        Value key =
            j == own
                ? read(dot.getRhs(), at, kWidth)
                : multiply(emit, emit.loadVector(aged, place, kWidth), decay);
        emit.store(key, aged, place);
        for (auto [n, x] : llvm::enumerate(lhs))
          sums[n * together + j] =
              multiplyAdd(emit, x, key, sums[n * together + j]);
      }
    };
    Values sums =
        emit.loop(0, shape[1], kWidth,
                  Values(dot.getNumResults() * together, zeros(emit, kWidth)),
                  addColumns);
    auto add = [&](Value a, Value b) -> Value {
      return arith::AddFOp::create(emit, a, b);
    };
    for (auto [n, product] : llvm::enumerate(dot.getProducts())) {
      Values parts(ArrayRef(sums).slice(n * together, together));
      emit.store(emit.joinLanes(parts, add), buffers.at(product), {row, first});
    }
  };
  emit.loop(0, shape[0], together, [&](Value first) {
    for (int64_t own = 0; own < together; ++own)
      addRow(first, emit.add(first, own), own);
    emit.loop(emit.add(first, together), shape[0], 1,
              [&](Value row) { addRow(first, row, together); });
  });
}

/// On the way down, the aged rows give the gradients of `lhs`. On the way back
/// up, Horner's rule gives the gradient of each aged row, and the two together
/// that of the gates.
void KernelLowering::lower(tile::DecayedDotBackwardOp backward) {
  constexpr int64_t kTogether = 4;
  ArrayRef<int64_t> shape = getShape(backward.getGates());
  Value decays = exponentiate(backward.getGates());
  Value history = allocate(emit, scratch, {shape[0], kTogether * lanes});
  for (Value result : backward.getResults())
    if (result != backward.getDRhs())
      clear(emit, buffers.at(result), result, lanes);

  auto passRows = [&](Value column, Value first) {
    auto getWeight = [&](Value dProduct, Value row, int64_t j) {
      return emit.splat(readScalar(dProduct, {row, emit.add(first, j)}), lanes);
    };
    auto update = [&](Value result, Value row, int64_t count, auto addTerm) {
      Value sum = emit.loadVector(buffers.at(result), {row, column}, lanes);
      for (int64_t j = 0; j < count; ++j)
        sum = addTerm(j, sum);
      emit.store(sum, buffers.at(result), {row, column});
    };

    // `own` is as in the forward.
    auto descend = [&](Value row, int64_t own, Values &aged) {
      Value decay = emit.loadVector(decays, {row, column}, lanes);
      for (auto [j, key] : llvm::enumerate(aged)) {
        key = multiply(emit, key, decay);
        emit.store(key, history, {row, emit.index(int64_t(j) * lanes)});
      }
      if (own < kTogether)
        aged.push_back(read(backward.getRhs(), {row, column}, lanes));
      for (auto [dLhs, dProduct] :
           llvm::zip_equal(backward.getDLhs(), backward.getDProducts()))
        update(dLhs, row, std::ssize(aged), [&](int64_t j, Value sum) {
          return multiplyAdd(emit, getWeight(dProduct, row, j), aged[j], sum);
        });
    };
    Values aged;
    for (int64_t own = 0; own < kTogether; ++own)
      descend(emit.add(first, own), own, aged);
    Value later = emit.add(first, kTogether);
    emit.loop(later, shape[0], 1, aged,
              [&](Value row, Values &keys) { descend(row, kTogether, keys); });

    // `carried` has the aged rows' gradients, and then the next row's decay.
    auto ascend = [&](Value row, int64_t own, Values &carried) {
      Values lhs = llvm::map_to_vector(backward.getLhs(), [&](Value x) {
        return read(x, {row, column}, lanes);
      });
      for (int64_t j = 0; j < std::min(own + 1, kTogether); ++j) {
        Value term;
        for (auto [x, dProduct] : llvm::zip(lhs, backward.getDProducts())) {
          Value weight = getWeight(dProduct, row, j);
          term = term ? multiplyAdd(emit, weight, x, term)
                      : multiply(emit, weight, x);
        }
        carried[j] = multiplyAdd(emit, carried[j], carried.back(), term);
      }
      carried.back() = emit.loadVector(decays, {row, column}, lanes);
      update(backward.getDGates(), row, own, [&](int64_t j, Value sum) {
        Position at{row, emit.index(j * lanes)};
        return multiplyAdd(emit, emit.loadVector(history, at, lanes),
                           carried[j], sum);
      });
      if (own < kTogether)
        emit.store(carried[own], buffers.at(backward.getDRhs()), {row, column});
    };
    Values carried =
        emit.loop(0, emit.sub(shape[0], later), 1,
                  Values(kTogether + 1, zeros(emit, lanes)),
                  [&](Value step, Values &all) {
                    ascend(emit.sub(shape[0] - 1, step), kTogether, all);
                  });
    for (int64_t own = kTogether - 1; own >= 0; --own)
      ascend(emit.add(first, own), own, carried);
  };
  emit.loop(0, shape[1], lanes, [&](Value column) {
    emit.loop(0, shape[0], kTogether,
              [&](Value first) { passRows(column, first); });
  });
}
