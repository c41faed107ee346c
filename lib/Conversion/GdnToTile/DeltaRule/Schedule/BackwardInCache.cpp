// A CPU differentiates each chunk during the second walk, while it is in the
// cache, and adds up the heads of a group afterwards.

#include "Decays/Upright.h"
#include "DeltaRule/Schedule/Backward.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A state is recorded this often, and the chunks in between are replayed.
constexpr int64_t kCheckpointTokens = 64;

class BackwardInCache : DeltaRuleBackward {
public:
  using DeltaRuleBackward::DeltaRuleBackward;

  void build() {
    if (results.needStates())
      recordStates(kCheckpointTokens);
    launchBackwards(
        [&](ArrayRef<Walk> parts, const Chunk &chunk, Tiles dz) {
          return Tiles{retreat(parts[0], chunk, dz[0])};
        },
        /*fused=*/true);
    results.finish();
  }

private:
  /// The state before `chunk`, from the last one that was recorded.
  Tile replay(const Walk &walk, const Chunk &chunk) {
    auto [segment, head, slice] = walk;
    const Sequence &sequence = segment.sequence;
    Index first = chunk.position / kCheckpointTokens * kCheckpointTokens;
    Tile recorded =
        states.get({sequence, first, kCheckpointTokens}, head, slice).values;
    return loop(first, chunk.position, size, recorded,
                [&](Index position, Tiles z) -> Tiles {
                  Chunk earlier{sequence, position, size};
                  Tile uT = written.get(earlier, head, slice).values;
                  return {walks.getStep(earlier, head).carry(z[0], uT)};
                })[0];
  }

  Tile retreat(const Walk &walk, const Chunk &chunk, Tile dz) {
    auto [segment, head, slice] = walk;
    Step step = walks.getStep(chunk, head);
    Tile dOutput = loadValues(op.getDOutput(), chunk, head, slice);
    return step.retreat(dz, step.narrow(dz), dOutput, [&](Tile wT) {
      if (results.needStates())
        differentiate(chunk, head, step.keys,
                      {.state = {replay(walk, chunk)},
                       .dState = {dz},
                       .u = written.get(chunk, head, slice).t(),
                       .w = {wT.t()},
                       .dOutput = {dOutput},
                       .v = loadValues(op.getV(), chunk, head, slice)});
      storeIfWanted(step.differentiateValues(wT).t(), results.v,
                    chunk.at(head, slice));
    });
  }

  void differentiate(const Chunk &chunk, Index head, const Keys &keys,
                     const ValueSlice &all) {
    auto once = [&](ArrayRef<Tile> zeros, auto add) {
      return add(all, Tiles(zeros));
    };
    if (inputs.op.hasChannelGates()) {
      UprightScope upright(builder);
      auto [dq, dk] = differentiateChannels(chunk, head, keys, once);
      results.storeKeys(chunk, head, keys.q, dq, shares.q);
      return results.storeKeys(chunk, head, keys.k, dk, shares.k);
    }
    auto stages = ChunkGradients::get(keys, walks.getScales(keys),
                                      inputs.getActivatedGates(chunk, head));
    Pairs pairs = differentiatePairs(stages, once);
    PairOperands operands(keys, pairs.f, pairs.e);
    auto [dq, paths] =
        differentiateQueries(stages, once, operands.getQueryShare());
    results.storeKeys(chunk, head, keys.q, dq, shares.q);
    if (!results.needKeyStage())
      return;
    Tile dk = differentiateKeys(chunk, head, stages, once,
                                operands.getKeyShare(), pairs.gates, paths);
    results.storeKeys(chunk, head, keys.k, dk, shares.k);
  }
};

} // namespace

void lowerBackwardInCache(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op) {
  BackwardInCache(host, sequences, op).build();
}

} // namespace gdn::build
