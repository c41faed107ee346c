// tile.transpose, one square of registers at a time.

#include "KernelLowering.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// Transposes as many vectors as each has lanes. The round of distance `d`
/// swaps bit `d` of an element's row with bit `d` of its lane.
static void transposeSquare(Emitter &emit, Values &rows) {
  int64_t size = std::ssize(rows);
  for (int64_t d = 1; d < size; d *= 2) {
    SmallVector<int64_t> upper, lower;
    for (int64_t lane = 0; lane < size; ++lane) {
      upper.push_back(lane & d ? size + lane - d : lane);
      lower.push_back(lane & d ? size + lane : lane + d);
    }
    for (int64_t row = 0; row < size; ++row) {
      if (row & d)
        continue;
      Value first = rows[row], second = rows[row + d];
      rows[row] = emit.shuffle(first, second, upper);
      rows[row + d] = emit.shuffle(first, second, lower);
    }
  }
}

void KernelLowering::lower(tile::TransposeOp transpose) {
  Value result = buffers.lookup(transpose);
  if (!result)
    return;
  Value input = transpose.getInput();
  emit.loop(0, getShape(input)[0], lanes, [&](Value row) {
    emit.loop(0, getShape(input)[1], lanes, [&](Value column) {
      Values square;
      for (int64_t i = 0; i < lanes; ++i)
        square.push_back(read(input, {emit.add(row, i), column}, lanes));
      transposeSquare(emit, square);
      for (int64_t i = 0; i < lanes; ++i)
        emit.store(square[i], result, {emit.add(column, i), row});
    });
  });
}
