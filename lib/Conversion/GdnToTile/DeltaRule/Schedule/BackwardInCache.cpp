// A CPU differentiates each chunk during the second walk, while it is in the
// cache, and adds up the heads of a group afterwards.

#include "DeltaRule/Math/Gradients.h"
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
    launchFused();
    results.finish();
  }

private:
  /// What the second walk finds in a chunk.
  struct Finding {
    const Step &step;
    Tile dState, wT, dOutput;
  };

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

  /// Stores the gates' gradients, and returns the head's share in dq and dk.
  Keys differentiate(const Walk &walk, const Chunk &chunk,
                     const Finding &found) {
    ValueSlice all{.state = {replay(walk, chunk)},
                   .dState = {found.dState},
                   .u = written.get(chunk, walk.head, walk.slice).t(),
                   .w = {found.wT.t()},
                   .dOutput = {found.dOutput},
                   .v = loadValues(op.getV(), chunk, walk.head, walk.slice)};
    auto once = [&](ArrayRef<Tile> zeros, auto add) {
      return add(all, Tiles(zeros));
    };
    ChunkGradients stages{found.step.keys, walks.getScales(found.step.keys),
                          inputs.getActivatedGates(chunk, walk.head), once};
    QueryGradient queries = stages.differentiateQueries({});
    KeyGradient keys = stages.differentiateKeys({}, queries.fromState);
    results.storeGates(chunk, walk.head, keys.dGates);
    return {queries.dq, keys.dk};
  }

  void launchFused() {
    bool grouped = inputs.getGroupSize() > 1;
    Range columns = inputs.getKeyColumns();
    auto allocateShares = [&](Memory result) {
      return grouped && result
                 ? host.allocate({sequences.getBatchSize(), op.getValueHeads(),
                                  sequences.getTokens(), op.getKeySize()},
                                 builder.getF32Type())
                 : Memory();
    };
    Keys shares{allocateShares(results.q), allocateShares(results.k)};

    auto visit = [&](const Walk &walk, const Chunk &chunk,
                     const Finding &found) {
      if (!results.needStates())
        return;
      Keys gradients = differentiate(walk, chunk, found);
      const Keys &keys = found.step.keys;
      if (!grouped)
        return results.storeKeys(chunk, walk.head, keys, walks.getScales(keys),
                                 gradients);
      storeIfWanted(gradients.q, shares.q, chunk.inHead(walk.head, columns));
      storeIfWanted(gradients.k, shares.k, chunk.inHead(walk.head, columns));
    };
    auto retreat = [&](const Walk &walk, const Chunk &chunk, Tile dz) {
      Step step = walks.getStep(chunk, walk.head);
      Tile dOutput = loadValues(op.getDOutput(), chunk, walk.head, walk.slice);
      Tile wT = step.solveBack(step.narrow(dz), dOutput);
      visit(walk, chunk, {step, dz, wT, dOutput});
      return finishStep(walk, chunk, step, dz, dOutput, wT);
    };
    launchBackwards(retreat, [&](const Chunk &chunk, Index head, Scalar fill) {
      results.padGates(chunk, head, fill);
      if (!grouped)
        results.padKeys(chunk, head, fill);
    });
    if (shares.q || shares.k)
      launchGroupSums(shares);
  }

  void launchGroupSums(const Keys &shares) {
    auto finish = [&](Chunk chunk, Index keyHead) {
      auto addUp = [&](Memory share) {
        auto add = [&](Index head, Tile total) {
          return total +
                 load(share, chunk.inHead(head, inputs.getKeyColumns()));
        };
        return share ? sumOverGroup(keyHead, add) : Tile();
      };
      sequences.dispatch(
          chunk.sequence,
          [&] {
            Keys keys = inputs.loadKeys(chunk, keyHead);
            results.storeKeys(chunk, keyHead, keys, walks.getScales(keys),
                              {addUp(shares.q), addUp(shares.k)});
          },
          [&](Scalar fill) { results.padKeys(chunk, keyHead, fill); });
    };
    sequences.launchOverChunks(
        {"delta_rule_groups", op.getDeterminism().getMode()}, size,
        op.getKeyHeads(), finish);
  }
};

} // namespace

void lowerBackwardInCache(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op) {
  BackwardInCache(host, sequences, op).build();
}

} // namespace gdn::build
