// Both walks record what they find, and a third kernel then differentiates all
// chunks in parallel.

#include "Builder/Tags.h"
#include "DeltaRule/Math/Gradients.h"
#include "DeltaRule/Schedule/Backward.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A GPU sums over V in slices whose states take about this much.
constexpr int64_t kSliceBytes = 8192;

class BackwardFromRecords : DeltaRuleBackward {
public:
  using DeltaRuleBackward::DeltaRuleBackward;

  void build() {
    if (results.needStates())
      recordStates(size);
    if (results.needStateGradients())
      recordStateGradients();
    if (results.needStates())
      launchGradients();
    results.finish();
  }

private:
  void recordStateGradients() {
    if (results.needKeyStage()) {
      stateGradients = Record(inputs, Record::Kind::StateGradients, size);
      solved = Record(inputs, Record::Kind::Values, size);
    }
    launchBackwards([&](const Walk &walk, const Chunk &chunk, Tile dz) {
      auto [segment, head, slice] = walk;
      Step step = walks.getStep(chunk, head);
      Tile dOutput = loadValues(op.getDOutput(), chunk, head, slice);
      Narrowed leaving = step.narrow(dz);
      stateGradients.put(chunk, head, slice, leaving);
      Tile wT = step.solveBack(leaving, dOutput);
      solved.put(chunk, head, slice, step.narrow(wT));
      return finishStep(walk, chunk, step, dz, dOutput, wT);
    });
  }

  void launchGradients() {
    if (results.needGate())
      queriesFromState = host.allocate(
          {sequences.getBatchSize(), op.getValueHeads(), sequences.getTokens()},
          builder.getF32Type());
    auto program = [&](Chunk chunk, Index keyHead) {
      sequences.dispatch(
          chunk.sequence, [&] { differentiateGroup(chunk, keyHead); },
          [&](Scalar fill) {
            results.padKeys(chunk, keyHead, fill);
            int64_t group = inputs.getGroupSize();
            loop(index(builder, group), 1, [&](Index member) {
              results.padGates(chunk, keyHead * group + member, fill);
            });
          });
    };
    sequences.launchOverChunks(walks.getOptions("delta_rule_gradients", size),
                               size, op.getKeyHeads(), program);
  }

  ValueSlice readSlice(const Chunk &chunk, Index head, const Range &slice) {
    return {.state = states.get(chunk, head, slice),
            .dState = stateGradients.get(chunk, head, slice),
            .u = written.get(chunk, head, slice).t(),
            .w = solved ? solved.get(chunk, head, slice).t() : Scaled(),
            .dOutput = {loadValues(op.getDOutput(), chunk, head, slice)},
            .v = loadValues(op.getV(), chunk, head, slice)};
  }

  /// Sums over V by reading the records one slice at a time.
  auto readRecords(const Chunk &chunk, Index head) {
    return [this, &chunk, head](ArrayRef<Tile> zeros, auto add) {
      int64_t width = op.getScheduleAttr().getSlice();
      if (inputs.family.hasWarps) {
        int64_t rowBytes = inputs.getKeyColumns().size *
                           inputs.getOperandType().getIntOrFloatBitWidth() / 8;
        width = std::min(width,
                         std::clamp<int64_t>(kSliceBytes / rowBytes, 16, 32));
      }
      auto addSlice = [&](Index first, Tiles sums) {
        Range slice{first, width, width};
        if (op.getValueSize() % width != 0)
          slice.valid = op.getValueSize() - first;
        return add(readSlice(chunk, head, slice), sums);
      };
      return loop(index(builder, op.getValueSize()), width, zeros, addSlice);
    };
  }

  /// All of dq and then all of dk, since a GPU thread has no room for both.
  void differentiateGroup(const Chunk &chunk, Index keyHead) {
    Keys keys = inputs.loadKeys(chunk, keyHead);
    RowScales scales = walks.getScales(keys);
    // The loops over a group's heads have no register for these.
    if (op.getQkL2norm() && inputs.getGroupSize() > 1)
      setAside(scales.query);
    if (results.needQueryStage()) {
      Tile dq = sumOverGroup(keyHead, [&](Index head, Tile total) {
        QueryGradient found =
            ChunkGradients{keys, scales, inputs.getActivatedGates(chunk, head),
                           readRecords(chunk, head)}
                .differentiateQueries(total);
        storeIfWanted(found.fromState, queriesFromState, chunk.inHead(head));
        return results.q ? found.dq : total;
      });
      results.storeKeys(chunk, keyHead, keys, scales, {.q = dq});
    }
    if (results.needKeyStage()) {
      Tile dk = sumOverGroup(keyHead, [&](Index head, Tile total) {
        Tile fromState;
        if (queriesFromState)
          fromState = load(queriesFromState, chunk.inHead(head));
        Gates gates = again(
            builder, [&] { return inputs.getActivatedGates(chunk, head); });
        KeyGradient found =
            ChunkGradients{keys, scales, gates, readRecords(chunk, head)}
                .differentiateKeys(total, fromState);
        results.storeGates(chunk, head, found.dGates);
        return results.k ? found.dk : total;
      });
      results.storeKeys(chunk, keyHead, keys, scales, {.k = dk});
    }
  }

  /// dZ and W.
  Record stateGradients, solved;
  Memory queriesFromState;
};

} // namespace

void lowerBackwardFromRecords(Host &host, const Sequences &sequences,
                              GatedDeltaRuleBackwardOp op) {
  BackwardFromRecords(host, sequences, op).build();
}

} // namespace gdn::build
