// The linear layer. A program takes a chunk of tokens and a slice of the output
// features, and walks the input features. No sum is split over programs, so a
// token's bits do not depend on how many there are.

#include "Algorithms.h"

using namespace mlir;

namespace gdn::build {

/// How much of each row one step of the walk reads.
static constexpr int64_t kStepBytes = 128;

void lower(Host &host, const Sequences &sequences, LinearOp op) {
  Builder &builder = host.getBuilder();
  ScheduleAttr schedule = op.getScheduleAttr();
  RankedTensorType weightType = op.getWeight().getType();
  int64_t outSize = weightType.getDimSize(0), inSize = weightType.getDimSize(1);
  int64_t slice = schedule.getSlice();
  int64_t step =
      std::min<int64_t>(getTileSize(schedule.getKind(), inSize),
                        kStepBytes * 8 / weightType.getElementTypeBitWidth());
  Memory output = host.allocateResult(
      op.getOutput(), {sequences.getBatchSize(), sequences.getTokens()});

  auto multiply = [&](Chunk chunk, Index number) {
    Index first = number * slice;
    Range outputs{first, slice, outSize - first};
    auto addProducts = [&](Index position, Tiles sums) -> Tiles {
      Range inputs{position, step, inSize - position};
      Tile x = load(host.get(op.getInput()), chunk.at(inputs));
      Tile weight = load(host.get(op.getWeight()), {outputs, inputs});
      return {dot(x, weight.t(), sums[0])};
    };
    Tile bias =
        op.getBias()
            ? columns(load(host.get(op.getBias()), {outputs}).toF32(),
                      chunk.size)
            : filled(builder, {chunk.size, slice}, builder.getF32Type(), 0.0);
    store(loop(index(builder, inSize), step, bias, addProducts)[0], output,
          chunk.at(outputs));
  };
  // A warp owns 16 tokens.
  sequences.launchOverChunks({"linear", op.getDeterminism().getMode(),
                              schedule.getChunk() / 16, schedule.getStages()},
                             schedule.getChunk(),
                             llvm::divideCeilSigned(outSize, slice), multiply);
}

} // namespace gdn::build
