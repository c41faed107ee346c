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
/// Steps of k between prefetches. Longer gaps mean bursts, which stall.
static constexpr int64_t kStretch = tile::kSizeMultiple;

/// The accumulators and three operands must fit in AVX2's 16 registers. The
/// other widths have 32.
static int64_t getBlockRows(int64_t lanes) { return lanes == 8 ? 6 : 8; }

/// Cuts `extent` into pieces of `size`, and one smaller piece if need be.
static void forEachPiece(Emitter &emit, int64_t extent, int64_t size,
                         function_ref<void(Value start, int64_t size)> body) {
  int64_t rest = extent % size;
  if (extent > rest)
    emit.loop(0, extent - rest, size, [&](Value start) { body(start, size); });
  if (rest != 0)
    body(emit.index(extent - rest), rest);
}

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
  int64_t depth = getShape(dot.getRhs()).front();
  int64_t stretch = prefetches.lookup(dot).empty() ? depth : kStretch;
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
  std::array<int64_t, 2> block{getBlockRows(lanes), kBlockVectors * lanes};
  // The outer loop passes once over the larger operand.
  int outer = shape[0] >= shape[1] ? 0 : 1, inner = 1 - outer;
  int64_t outerSteps = llvm::divideCeilSigned(shape[outer], block[outer]);
  int64_t innerSteps = llvm::divideCeilSigned(shape[inner], block[inner]);

  forEachPiece(emit, shape[outer], block[outer], [&](Value a, int64_t aSize) {
    Value before = emit.mul(emit.divide(a, block[outer]), innerSteps);
    forEachPiece(emit, shape[inner], block[inner], [&](Value b, int64_t bSize) {
      Value number = emit.add(before, emit.divide(b, block[inner]));
      int64_t blocks = outerSteps * innerSteps;
      if (outer == 0)
        emitDotBlock(dot, {a, b}, aSize, bSize, number, blocks);
      else
        emitDotBlock(dot, {b, a}, bSize, aSize, number, blocks);
    });
  });
}
