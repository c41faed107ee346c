// tile.dot as loops round a block of accumulators that stay in registers.
//
// Lanes run along the result's columns, so each element is one chain of fused
// multiply-adds in ascending k, whatever the vector width and the block.

#include "KernelLowering.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::cpu;

/// A block is this many registers wide. Narrow blocks leave a strip of the
/// right operand in the first-level cache for the blocks below.
static constexpr int64_t kBlockVectors = 2;
/// Steps of k in one iteration.
static constexpr int64_t kUnroll = 2;
/// With fewer sums, a multiply-add would wait for the one before it.
static constexpr int64_t kLeastSums = 8;

/// The sums and three operands must fit in AVX2's 16 registers. The other
/// widths have 32.
static int64_t getBlockSums(int64_t lanes) { return lanes == 8 ? 12 : 16; }

namespace {
/// An extent in pieces: `whole` ones of `size`, then `rest` ones of `restSize`.
struct Pieces {
  /// The last whole piece shares with a rest that is smaller than `least`.
  Pieces(int64_t extent, int64_t size, int64_t least = 0)
      : size(size), whole(extent / size), restSize(extent % size),
        rest(restSize != 0) {
    if (rest != 0 && restSize < least) {
      --whole;
      ++rest;
      restSize = (size + restSize) / 2;
    }
  }

  int64_t getCount() const { return whole + rest; }

  void forEach(
      Emitter &emit,
      function_ref<void(Value number, Value start, int64_t size)> body) const {
    if (whole != 0)
      emit.loop(0, whole, 1,
                [&](Value i) { body(i, emit.mul(i, size), size); });
    if (rest != 0)
      emit.loop(0, rest, 1, [&](Value i) {
        body(emit.add(i, whole), emit.add(emit.mul(i, restSize), whole * size),
             restSize);
      });
  }

  int64_t size, whole, restSize, rest;
};
} // namespace

/// Reads the accumulator once, through whatever is fused into it, and writes
/// the result once. So the two may share a buffer.
void KernelLowering::emitDotBlock(tile::DotOp dot, Position corner,
                                  int64_t rows, int64_t columns, Value number,
                                  int64_t blocks) {
  Values rowAt, columnAt;
  for (int64_t row = 0; row < rows; ++row)
    rowAt.push_back(emit.add(corner.row, row));
  for (int64_t column = 0; column < columns; column += lanes)
    columnAt.push_back(emit.add(corner.column, column));

  SmallVector<Position> places;
  Values initial;
  for (Value row : rowAt) {
    for (Value column : columnAt) {
      places.push_back({row, column});
      initial.push_back(read(dot.getAccumulator(), places.back(), lanes));
    }
  }

  auto addOuterProduct = [&](Value k, Values &sums) {
    Values rhs;
    for (Value column : columnAt)
      rhs.push_back(read(dot.getRhs(), {k, column}, lanes));
    for (auto [i, row] : enumerate(rowAt)) {
      Value lhs = emit.splat(readScalar(dot.getLhs(), {row, k}), lanes);
      for (auto [j, vector] : enumerate(rhs)) {
        Value &sum = sums[i * rhs.size() + j];
        sum = math::FmaOp::create(emit, lhs, vector, sum);
      }
    }
  };

  // Prefetches come before each stretch of k.
  int64_t depth = getShape(dot.getRhs()).front(), stretch = depth, lines = 0;
  for (const Prefetch &window : prefetches.lookup(dot))
    lines += window.getLines();
  while (stretch % (2 * tile::kSizeMultiple) == 0 &&
         lines * stretch > kBurstLines * blocks * depth)
    stretch /= 2;
  auto addStretch = [&](Value first, Values &sums) {
    Value done = emit.add(emit.mul(number, depth), first);
    emitPrefetches(dot, emit.divide(done, stretch), blocks * depth / stretch);
    sums = emit.loop(0, stretch, kUnroll, sums, [&](Value k, Values &sums) {
      for (int64_t step = 0; step < kUnroll; ++step)
        addOuterProduct(emit.add(emit.add(first, k), step), sums);
    });
  };
  Values block = emit.loop(0, depth, stretch, initial, addStretch);
  for (auto [sum, place] : zip(block, places))
    emit.store(sum, buffers.at(dot), place);
}

void KernelLowering::lower(tile::DotOp dot) {
  if (succeeded(lowerLiveRows(dot)))
    return;
  ArrayRef<int64_t> shape = getShape(dot);
  int64_t vectors = std::min(kBlockVectors, shape[1] / lanes);
  std::array pieces{
      Pieces(shape[0], getBlockSums(lanes) / vectors, kLeastSums / vectors),
      Pieces(shape[1], vectors * lanes)};
  // The outer loop passes once over the larger operand.
  bool down = shape[0] >= shape[1];
  const Pieces &outer = pieces[down ? 0 : 1], &inner = pieces[down ? 1 : 0];
  int64_t blocks = outer.getCount() * inner.getCount();
  outer.forEach(emit, [&](Value i, Value a, int64_t aSize) {
    inner.forEach(emit, [&](Value j, Value b, int64_t bSize) {
      Value number = emit.add(emit.mul(i, inner.getCount()), j);
      if (down)
        emitDotBlock(dot, {a, b}, aSize, bSize, number, blocks);
      else
        emitDotBlock(dot, {b, a}, bSize, aSize, number, blocks);
    });
  });
}
