// Both walks record what they find, and a third kernel then differentiates all
// chunks in parallel.

#include "Builder/Tags.h"
#include "DeltaRule/Schedule/Backward.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A GPU sums over V in slices whose states take about this much.
constexpr int64_t kSliceBytes = 8192;

/// What the stages of one program leave for the last.
enum Note : uint8_t { kPairsOfGate, kPairsOfBeta, kQueryPaths, kNoteCount };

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
    if (results.needKeyStage() && !byChannel)
      notes = host.allocate({sequences.getBatchSize(), op.getValueHeads(),
                             sequences.getTokens(), int64_t(kNoteCount)},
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

  /// Sums over V by reading the records one slice at a time. A sum that reads
  /// at most one state has room for slices that are `wide`.
  auto readRecords(const Chunk &chunk, Index head, bool wide = false) {
    return [this, &chunk, head, wide](ArrayRef<Tile> zeros, auto add) {
      int64_t width = op.getScheduleAttr().getSlice();
      if (inputs.family.hasWarps) {
        int64_t bytes = inputs.getOperandType().getIntOrFloatBitWidth() / 8;
        int64_t fitting = std::clamp<int64_t>(
            kSliceBytes / (inputs.getKeyColumns().size * bytes), 16, 32);
        // A lone slice would be fetched a head ahead, and keep its room.
        bool doubles = wide && bytes == 2 && op.getValueSize() > 2 * fitting;
        width = std::min(width, doubles ? 2 * fitting : fitting);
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

  /// Each stage runs through all heads, since a GPU thread has no room for more
  /// than one stage's totals.
  void differentiateGroup(const Chunk &chunk, Index keyHead) {
    Keys keys = inputs.loadKeys(chunk, keyHead);
    auto locate = [&](Index head, Note note) {
      return chunk.inHead(head, int64_t(note));
    };
    auto getStages = [&](Index head) {
      AgainScope scope(builder);
      return ChunkGradients::get(keys, walks.getScales(keys),
                                 inputs.getActivatedGates(chunk, head));
    };
    // The later stages need only vectors, which may be in memory already.
    auto recallStages = [&](Index head) {
      ChunkGradients stages = getStages(head);
      if (!inputs.family.hasRoles)
        stages.factors = walks.getStep(chunk, head).factors;
      return stages;
    };

    Tile none = zeros({size, size});
    Tiles totals = sumOverGroup(
        keyHead, {none, none}, [&](Index head, Tiles sums) -> Tiles {
          Pairs pairs = differentiatePairs(
              getStages(head), readRecords(chunk, head, /*wide=*/true));
          if (results.needGate())
            store(pairs.gates.g, notes, locate(head, kPairsOfGate));
          storeIfWanted(pairs.gates.beta, notes, locate(head, kPairsOfBeta));
          AgainScope scope(builder);
          return {sums[0] + pairs.f, notes ? sums[1] + pairs.e : sums[1]};
        });
    PairOperands operands(keys, totals[0], notes ? totals[1] : Tile());

    if (results.needQueryStage()) {
      Tile dq =
          sumOverGroup(keyHead, operands.getQueryShare(),
                       [&](Index head, Tiles total) -> Tiles {
                         Share found = differentiateQueries(
                             recallStages(head),
                             readRecords(chunk, head, /*wide=*/true), total[0]);
                         if (results.needGate())
                           store(found.paths, notes, locate(head, kQueryPaths));
                         return {found.gradient};
                       })[0];
      AgainScope scope(builder);
      results.storeKeys(chunk, keyHead, keys.q, dq, results.q);
    }
    if (results.needKeyStage()) {
      Tile dk = sumOverGroup(keyHead, operands.getKeyShare(),
                             [&](Index head, Tiles total) -> Tiles {
                               auto recall = [&](Note note) {
                                 return load(notes, locate(head, note));
                               };
                               return {differentiateKeys(
                                   chunk, head, recallStages(head),
                                   readRecords(chunk, head), total[0],
                                   {recall(kPairsOfGate), recall(kPairsOfBeta)},
                                   recall(kQueryPaths))};
                             })[0];
      AgainScope scope(builder);
      results.storeKeys(chunk, keyHead, keys.k, dk, results.k);
    }
  }

  /// dZ and W.
  Record stateGradients, solved;
  /// [B, HV, T, kNoteCount].
  Memory notes;
};

} // namespace

void lowerBackwardFromRecords(Host &host, const Sequences &sequences,
                              GatedDeltaRuleBackwardOp op) {
  BackwardFromRecords(host, sequences, op).build();
}

} // namespace gdn::build
