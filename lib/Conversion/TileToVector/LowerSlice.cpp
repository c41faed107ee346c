// tile.slice, and the work that it saves. It computes only the rows that it
// takes of a fused input, and the dots before it leave out the others too. The
// rest of their buffers then holds anything, which no slice lets through.

#include "Fusion.h"
#include "KernelLowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

void KernelLowering::lower(tile::SliceOp slice) {
  Value input = slice.getInput(), result = buffers.at(slice);
  ArrayRef<int64_t> shape = getShape(slice);
  Value zeros = arith::ConstantOp::create(
      emit,
      emit.getZeroAttr(VectorType::get(lanes, getElementTypeOrSelf(result))));

  Value first = scalars.lookup(slice.getFirst());
  Value begin = emit.max(emit.sub(0, first), 0);
  Value end = emit.min(emit.min(scalars.lookup(slice.getValid()), shape[0]),
                       emit.sub(getShape(input)[0], first));
  auto clear = [&](Value row) {
    emit.loop(0, shape.back(), lanes,
              [&](Value column) { emit.store(zeros, result, {row, column}); });
  };
  if (shape.size() == 1) {
    clear(nullptr);
  } else {
    Value live = emitLiveRows(emit, scalars, slice);
    live = live ? live : emit.index(shape[0]);
    emit.loop(0, emit.min(begin, live), 1, clear);
    emit.loop(emit.max(begin, end), live, 1, clear);
  }
  emit.loop(begin, end, 1, [&](Value to) {
    Value from = emit.add(to, first);
    if (shape.size() == 1)
      return emit.store(readScalar(input, {.column = from}), result,
                        {.column = to});
    int64_t step = getStep(input);
    emit.loop(0, shape[1], step, [&](Value column) {
      emit.store(read(input, {from, column}, step), result, {to, column});
    });
  });
}

/// Wide blocks pass along the rows of the right operand, as it lies in memory.
LogicalResult KernelLowering::lowerLiveRows(tile::DotOp dot) {
  // So many chains of multiply-adds keep a processor busy.
  constexpr int64_t kSums = 8;
  Value count = emitLiveRows(emit, scalars, dot);
  if (!count)
    return failure();
  ArrayRef<int64_t> shape = getShape(dot);
  // Two rows share their loads, if there are registers for that.
  bool isLone = isOneInteger(count);
  int64_t most = isLone || lanes != 8 ? kSums : kSums / 2;
  int64_t vectors = std::gcd(shape[1] / lanes, most), width = vectors * lanes;
  int64_t rows = isLone ? 1 : std::max<int64_t>(kSums / vectors, 2);
  emit.loop(0, count, rows, [&](Value row) {
    emit.loop(0, shape[1], width, [&](Value column) {
      emitDotBlock(dot, {row, column}, rows, width, emit.divide(column, width),
                   shape[1] / width);
    });
  });
  return success();
}
