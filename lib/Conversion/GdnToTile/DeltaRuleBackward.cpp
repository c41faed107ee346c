// Groups the stages of the gated delta rule's backward into kernels.
//
// A first walk finds the states again, and a second carries their gradient
// backwards. A GPU records both, and then differentiates all chunks in
// parallel. A CPU differentiates each chunk during the second walk, while it is
// in the cache, and adds up the heads of a group afterwards.

#include "Algorithms.h"
#include "DeltaRuleGradients.h"
#include "DeltaRuleRecords.h"
#include "DeltaRuleResults.h"
#include "RoleScope.h"
#include "SegmentStates.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// A CPU records a state this often, and replays the chunks in between.
constexpr int64_t kCheckpointTokens = 64;
/// A GPU sums over V in slices whose states take about this much.
constexpr int64_t kSliceBytes = 8192;

class BackwardBuilder {
public:
  BackwardBuilder(Host &host, const Sequences &sequences,
                  GatedDeltaRuleBackwardOp op)
      : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
        size(op.getScheduleAttr().getChunk()), inputs(host, sequences, op),
        results(host, sequences, inputs, op),
        walks(host, sequences, inputs, op),
        ends(host, sequences, inputs, walks, op),
        fused(inputs.isOnCpu() && inputs.getSliceCount() == 1),
        spacing(fused ? kCheckpointTokens : size) {}

  void build() {
    sequences.requireSameTokens(op.getDOutput());
    sequences.requireOneEach(op.getDFinalState());
    ends.findStates();
    if (results.needStateGradients())
      ends.findGradients(host.get(op.getDOutput()),
                         host.get(op.getDFinalState()));
    if (results.needStates())
      launchForwards();
    if (fused)
      launchFused();
    else
      launchInParallel();
    results.finish();
  }

private:
  Record makeRecord(Record::Kind kind, int64_t tokens) {
    return {host, sequences, inputs, op, kind, tokens};
  }

  Tile loadValues(Value tensor, const Chunk &chunk, Index head,
                  const Range &slice) {
    return load(host.get(tensor), chunk.at(head, slice))
        .to(inputs.getOperandType());
  }

  /// Carries a total through `add` over the value heads that share `keyHead`,
  /// in order. For a lone head it starts absent.
  Tile sumOverGroup(Index keyHead,
                    function_ref<Tile(Index head, Tile total)> add) {
    int64_t group = inputs.getGroupSize();
    if (group == 1)
      return add(keyHead, {});
    Tile zeros = filled(builder, {size, inputs.getKeyColumns().size},
                        builder.getF32Type(), 0.0);
    return loop(index(builder, group), 1, zeros,
                [&](Index member, Tiles total) -> Tiles {
                  return {add(keyHead * group + member, total[0])};
                })[0];
  }

  //===--------------------------------------------------------------------===//
  // The two walks
  //===--------------------------------------------------------------------===//

  void launchForwards() {
    states = makeRecord(Record::Kind::States, spacing);
    written = makeRecord(Record::Kind::Values, size);
    walks.launch("delta_rule_states", [&](const Walk &walk) {
      auto [segment, head, slice] = walk;
      Tile initial = ends.loadState(walk);
      walks.forwards(segment, initial, [&](const Chunk &chunk, Tile z) {
        Step step = walks.getStep(chunk, head);
        Narrowed entering = step.narrow(z);
        auto record = [&] {
          states.put({chunk.sequence, chunk.position, spacing}, head, slice,
                     entering);
        };
        if (spacing == chunk.size)
          record();
        else
          when(equal(chunk.position % spacing, 0), record);
        Tile uT =
            step.solve(entering, loadValues(op.getV(), chunk, head, slice));
        written.put(chunk, head, slice, step.narrow(uT));
        return step.carry(z, uT);
      });
    });
  }

  /// What the second walk finds in a chunk.
  struct Finding {
    const Step &step;
    Tile dState, wT, dOutput;
  };

  void launchBackwards(
      function_ref<void(const Walk &, const Chunk &, const Finding &)> visit =
          nullptr,
      function_ref<void(const Chunk &, Index head, Scalar)> pad = nullptr) {
    auto scan = [&](const Walk &walk) {
      auto [segment, head, slice] = walk;
      Tile dState = ends.loadGradient(walk, host.get(op.getDFinalState()));
      auto retreat = [&](const Chunk &chunk, Tile dz) {
        Step step = walks.getStep(chunk, head);
        Tile dOutput = loadValues(op.getDOutput(), chunk, head, slice);
        Narrowed leaving = step.narrow(dz);
        stateGradients.put(chunk, head, slice, leaving);
        Tile wT = step.solveBack(leaving, dOutput);
        solved.put(chunk, head, slice, step.narrow(wT));
        if (visit)
          visit(walk, chunk, {step, dz, wT, dOutput});
        Tile dvT = step.differentiateValues(wT);
        storeIfWanted(dvT.t(), results.v, chunk.at(head, slice));
        return step.carryBack(dz, dOutput, dvT);
      };
      dState = walks.backwards(segment, dState, retreat);
      ends.storeAtEnd(walk, Side::Before, dState, results.initialState);
    };
    walks.launch("delta_rule_scan_back", scan,
                 [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
                   storeIfWanted(fill, results.v,
                                 chunk.at(walk.head, walk.slice));
                   if (pad)
                     pad(chunk, walk.head, fill);
                 });
  }

  //===--------------------------------------------------------------------===//
  // During the second walk
  //===--------------------------------------------------------------------===//

  /// The state before `chunk`, from the last one that was recorded.
  Tile replay(const Walk &walk, const Chunk &chunk) {
    auto [segment, head, slice] = walk;
    const Sequence &sequence = segment.sequence;
    Index first = chunk.position / spacing * spacing;
    Tile recorded = states.get({sequence, first, spacing}, head, slice).values;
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
    launchBackwards(visit, [&](const Chunk &chunk, Index head, Scalar fill) {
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

  //===--------------------------------------------------------------------===//
  // After the second walk
  //===--------------------------------------------------------------------===//

  void launchInParallel() {
    if (results.needKeyStage()) {
      stateGradients = makeRecord(Record::Kind::States, size);
      solved = makeRecord(Record::Kind::Values, size);
    }
    if (results.needStateGradients())
      launchBackwards();
    if (!results.needStates())
      return;

    // Operands with factors are scaled again, for which that has no room.
    bool sideBySide = op.getScheduleAttr().getKind() == ScheduleKind::Wgmma &&
                      inputs.getSliceCount() == 1 &&
                      !Narrowed::needsFactors(inputs.getOperandType());
    if (results.needGate() && !sideBySide)
      queriesFromState = host.allocate(
          {sequences.getBatchSize(), op.getValueHeads(), sequences.getTokens()},
          builder.getF32Type());
    auto program = [&](Chunk chunk, Index keyHead) {
      sequences.dispatch(
          chunk.sequence,
          [&] {
            if (sideBySide)
              differentiateSideBySide(chunk, keyHead);
            else
              differentiateGroup(chunk, keyHead);
          },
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
      if (!inputs.isOnCpu()) {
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
        KeyGradient found =
            ChunkGradients{keys, scales, inputs.getActivatedGates(chunk, head),
                           readRecords(chunk, head)}
                .differentiateKeys(total, fromState);
        results.storeGates(chunk, head, found.dGates);
        return results.k ? found.dk : total;
      });
      results.storeKeys(chunk, keyHead, keys, scales, {.k = dk});
    }
  }

  /// One group of warps for dq and one for dk, so that each record is read
  /// once.
  void differentiateSideBySide(const Chunk &chunk, Index keyHead) {
    constexpr int64_t kMany = 232, kFew = 40;
    declareRoles(builder, {{kKeysRole, 4, kMany},
                           {kPairsRole, 4, kMany},
                           {tile::kLoadRole, 1, kFew},
                           {tile::kStoreRole, 1, kFew},
                           {kGatesRole, 1, kFew}});
    Keys keys = inRole(builder, tile::kLoadRole,
                       [&] { return inputs.loadKeys(chunk, keyHead); });
    RowScales scales = walks.getScales(keys);
    int64_t group = inputs.getGroupSize();

    auto addHead = [&](Index member, Tiles totals) -> Tiles {
      Index head = keyHead * group + member;
      ValueSlice all = inRole(builder, tile::kLoadRole, [&] {
        return readSlice(chunk, head, inputs.getValueColumns({}));
      });
      auto once = [&](ArrayRef<Tile> zeros, auto add) {
        return add(all, Tiles(zeros));
      };
      Gates gates = inRole(builder, kGatesRole, [&] {
        return inputs.getActivatedGates(chunk, head);
      });
      ChunkGradients stages{keys, scales, gates, once};
      QueryGradient queries = inRole(builder, kPairsRole, [&] {
        return stages.differentiateQueries(totals[0]);
      });
      Tile dq = results.q ? queries.dq : totals[0];
      if (!results.needKeyStage())
        return {dq, totals[1]};
      KeyGradient found = stages.differentiateKeys(
          totals[1], results.needGate() ? queries.fromState : Tile());
      RoleScope role(builder, tile::kStoreRole);
      results.storeGates(chunk, head, found.dGates);
      return {dq, results.k ? found.dk : totals[1]};
    };
    Tile zeros = filled(builder, keys.k.getShape(), builder.getF32Type(), 0.0);
    Tiles totals = loop(index(builder, group), 1, {zeros, zeros}, addHead);
    results.storeKeys(chunk, keyHead, keys, scales, {.k = totals[1]});
    RoleScope role(builder, kPairsRole);
    results.storeKeys(chunk, keyHead, keys, scales, {.q = totals[0]});
  }

  Host &host;
  Builder &builder;
  const Sequences &sequences;
  GatedDeltaRuleBackwardOp op;
  /// The tokens of a chunk.
  int64_t size;
  DeltaRuleInputs inputs;
  DeltaRuleResults results;
  DeltaRuleWalks walks;
  SegmentStates ends;
  /// Whether chunks are differentiated during the second walk.
  bool fused;
  /// The tokens from one recorded state to the next.
  int64_t spacing;
  /// Z, U, dZ and W.
  Record states, written, stateGradients, solved;
  Memory queriesFromState;
};

} // namespace

void lower(Host &host, const Sequences &sequences,
           GatedDeltaRuleBackwardOp op) {
  if (!op->use_empty())
    BackwardBuilder(host, sequences, op).build();
}

} // namespace gdn::build
