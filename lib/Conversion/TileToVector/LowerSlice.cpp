// tile.slice, which computes only the rows that it takes of a fused input.

#include "KernelLowering.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

void KernelLowering::lower(tile::SliceOp slice) {
  Value input = slice.getInput(), result = buffers.at(slice);
  ArrayRef<int64_t> shape = getShape(slice);
  Value zeros = arith::ConstantOp::create(
      emit,
      emit.getZeroAttr(VectorType::get(lanes, getElementTypeOrSelf(result))));
  emit.forEachVector(shape, lanes,
                     [&](Position at) { emit.store(zeros, result, at); });

  Value first = scalars.lookup(slice.getFirst());
  Value begin = emit.max(emit.sub(0, first), 0);
  Value end = emit.min(emit.min(scalars.lookup(slice.getValid()), shape[0]),
                       emit.sub(getShape(input)[0], first));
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
