// Both walks record what they find, and a third kernel then differentiates all
// chunks in parallel.

#include "Builder/Tags.h"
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
    // Roles keep their shared memory in all branches, and have none for two.
    if (results.needKeyStage() && !inputs.family.hasRoles)
      recordStatesAlongside(size);
    else if (results.needStates())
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
    auto retreat = [&](ArrayRef<Walk> parts, const Chunk &chunk, Tiles dz) {
      auto [segment, head, slice] = parts[0];
      Step step = walks.getStep(chunk, head);
      Tile dOutput = loadValues(op.getDOutput(), chunk, head, slice);
      Narrowed leaving = step.narrow(dz[0]);
      stateGradients.put(chunk, head, slice, leaving);
      return Tiles{step.retreat(dz[0], leaving, dOutput, [&](Tile wT) {
        solved.put(chunk, head, slice, step.narrow(wT));
        storeIfWanted(step.differentiateValues(wT).t(), results.v,
                      chunk.at(head, slice));
      })};
    };
    launchBackwards(retreat, /*fused=*/false);
  }

  void launchGradients() {
    bool byChannel = inputs.op.hasChannelGates();
    if (results.needGate() && !byChannel)
      queryPaths = host.allocate(
          {sequences.getBatchSize(), op.getValueHeads(), sequences.getTokens()},
          builder.getF32Type());
    auto program = [&](Chunk chunk, Index keyHead) {
      sequences.dispatch(
          chunk.sequence,
          [&] {
            byChannel ? differentiateAtOnce(chunk, keyHead)
                      : differentiateGroup(chunk, keyHead);
          },
          [&](Scalar fill) {
            results.padKeys(chunk, keyHead, fill);
            int64_t group = inputs.getGroupSize();
            loop(index(builder, group), 1, [&](Index member) {
              results.padGates(chunk, keyHead * group + member, fill);
            });
          });
    };
    // Channels with their own gates are independent, so warps share them out.
    KernelOptions options = walks.getOptions(
        "delta_rule_gradients", byChannel ? inputs.getKeyColumns().size : size);
    options.mirror |= byChannel;
    sequences.launchOverChunks(options, size, op.getKeyHeads(), program);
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

  void differentiateAtOnce(const Chunk &chunk, Index keyHead) {
    Keys keys = inputs.loadKeys(chunk, keyHead);
    int64_t group = inputs.getGroupSize();
    auto find = [&](Index head) -> Tiles {
      Keys found =
          differentiateChannels(chunk, head, keys, readRecords(chunk, head));
      return {found.q, found.k};
    };
    auto add = [&](Index member, Tiles totals) -> Tiles {
      Tiles found = find(keyHead * group + member);
      return {totals[0] + found[0], totals[1] + found[1]};
    };
    Tile zeros = filled(builder, keys.k.getShape(), builder.getF32Type(), 0.0);
    Tiles totals = group == 1
                       ? find(keyHead)
                       : loop(index(builder, group), 1, {zeros, zeros}, add);
    results.storeKeys(chunk, keyHead, keys.q, totals[0], results.q);
    results.storeKeys(chunk, keyHead, keys.k, totals[1], results.k);
  }

  /// All of dq and then all of dk, since a GPU thread has no room for both.
  void differentiateGroup(const Chunk &chunk, Index keyHead) {
    Keys keys = inputs.loadKeys(chunk, keyHead);
    RowScales scales = walks.getScales(keys);
    // The loops over a group's heads have no register for these.
    if (op.getQkL2norm() && inputs.getGroupSize() > 1)
      scales = {setAside(scales.key), setAside(scales.query)};
    if (results.needQueryStage()) {
      Tile dq = sumOverGroup(keyHead, [&](Index head, Tile total) {
        auto stages = ChunkGradients::get(
            keys, scales, inputs.getActivatedGates(chunk, head));
        Share found =
            differentiateQueries(stages, readRecords(chunk, head), total);
        storeIfWanted(found.paths, queryPaths, chunk.inHead(head));
        return results.q ? found.gradient : total;
      });
      AgainScope scope(builder);
      results.storeKeys(chunk, keyHead, keys.q, dq, results.q);
    }
    if (results.needKeyStage()) {
      Tile dk = sumOverGroup(keyHead, [&](Index head, Tile total) {
        Tile paths = queryPaths ? load(queryPaths, chunk.inHead(head)) : Tile();
        Gates gates = again(
            builder, [&] { return inputs.getActivatedGates(chunk, head); });
        Tile found = differentiateKeys(chunk, head,
                                       ChunkGradients::get(keys, scales, gates),
                                       readRecords(chunk, head), total, paths);
        return results.k ? found : total;
      });
      AgainScope scope(builder);
      results.storeKeys(chunk, keyHead, keys.k, dk, results.k);
    }
  }

  /// dZ and W.
  Record stateGradients, solved;
  Memory queryPaths;
};

} // namespace

void lowerBackwardFromRecords(Host &host, const Sequences &sequences,
                              GatedDeltaRuleBackwardOp op) {
  BackwardFromRecords(host, sequences, op).build();
}

} // namespace gdn::build
