#include "DeltaRule/Schedule/Backward.h"

#include "Algorithms.h"
#include "Decays/Upright.h"

using namespace mlir;

namespace gdn::build {

DeltaRuleBackward::DeltaRuleBackward(Host &host, const Sequences &sequences,
                                     GatedDeltaRuleBackwardOp op)
    : host(host), builder(host.getBuilder()), sequences(sequences), op(op),
      size(op.getScheduleAttr().getChunk()), inputs(host, sequences, op),
      results(inputs, op),
      walks(inputs, {/*backward=*/true, /*mayCut=*/true,
                     /*givesStates=*/bool(results.initialState)}),
      ends(inputs, walks) {
  sequences.requireSameTokens(op.getDOutput());
  sequences.requireOneEach(op.getDFinalState());
  ends.findStates(results.needStateGradients() ? host.get(op.getDOutput())
                                               : Memory(),
                  host.get(op.getDFinalState()));
}

void DeltaRuleBackward::recordStates(int64_t tokens, const StepMaker &getStep) {
  recordStatesAlongside(tokens, getStep);
  walks.launch("delta_rule_states", routes.pop_back_val());
}

void DeltaRuleBackward::recordStatesAlongside(int64_t tokens,
                                              const StepMaker &getStep) {
  states = Record(inputs, Record::Kind::States, tokens);
  written = Record(inputs, Record::Kind::Values, size);
  auto advance = [=, this](const Walk &walk, const Chunk &chunk, Tile z) {
    auto [segment, head, slice] = walk;
    Step step = getStep ? getStep(chunk, head) : walks.getStep(chunk, head);
    Narrowed entering = step.narrow(z);
    auto record = [&] {
      states.put({chunk.sequence, chunk.position, tokens}, head, slice,
                 entering);
    };
    // A CPU's first walk takes smaller steps.
    if (chunk.size == tokens)
      record();
    else
      when(equal(chunk.position % tokens, 0), record);
    Tile uT = step.solve(entering, loadValues(op.getV(), chunk, head, slice));
    {
      // Under mma there is no room to keep the records' addresses either.
      std::optional<AgainScope> afresh;
      if (op.getScheduleAttr().getKind() == ScheduleKind::Mma)
        afresh.emplace(builder);
      written.put(chunk, head, slice, step.narrow(uT));
    }
    return step.carry(z, uT);
  };
  routes.push_back({[=, this](const Walk &walk) {
    walks.forwards(
        walk.segment, ends.loadState(walk),
        [&](const Chunk &chunk, Tile z) { return advance(walk, chunk, z); });
  }});
}

void DeltaRuleBackward::launchBackwards(Visitor retreat, bool fused,
                                        int64_t partRows) {
  bool addsShares = fused && inputs.getGroupSize() > 1;
  shares = {results.q, results.k};
  for (Memory *share : {&shares.q, &shares.k})
    if (addsShares && *share)
      *share = host.allocate({sequences.getBatchSize(), sequences.getTokens(),
                              op.getValueHeads(), op.getKeySize()},
                             inputs.getOperandType());

  auto scan = [&](const Walk &walk) {
    SmallVector<Walk, 2> parts(partRows ? op.getValueSize() / partRows : 1,
                               walk);
    Tiles dStates;
    for (auto [number, part] : llvm::enumerate(parts)) {
      if (partRows)
        part.slice = {int64_t(number) * partRows, partRows, partRows};
      dStates.push_back(ends.loadGradient(part, host.get(op.getDFinalState())));
    }
    dStates = walks.backwards(walk.segment, dStates,
                              [&](const Chunk &chunk, Tiles dz) {
                                return retreat(parts, chunk, dz);
                              });
    for (auto [part, dState] : llvm::zip_equal(parts, dStates))
      ends.storeAtEnd(part, Side::Before, dState, results.initialState);
  };
  auto pad = [&](const Walk &walk, const Chunk &chunk, Scalar fill) {
    storeIfWanted(fill, results.v, chunk.at(walk.head, walk.slice));
    if (fused)
      results.padGates(chunk, walk.head, fill);
    if (fused && !addsShares)
      results.padKeys(chunk, walk.head, fill);
  };
  routes.push_back({scan, pad});
  walks.launch(routes.size() > 1 ? "delta_rule_walks" : "delta_rule_scan_back",
               routes);
  routes.clear();
  if (addsShares && (results.q || results.k))
    launchGroupSums();
}

void DeltaRuleBackward::launchGroupSums() {
  Range columns = inputs.getKeyColumns();
  auto program = [&](Chunk chunk, Index keyHead) {
    auto addUp = [&](Memory share, Memory result) {
      auto add = [&](Index head, Tiles total) -> Tiles {
        return {total[0] + load(share, chunk.at(head, columns)).toF32()};
      };
      if (result)
        store(sumOverGroup(keyHead, zeros({size, columns.size}), add)[0],
              result, chunk.at(keyHead, columns));
    };
    sequences.dispatch(
        chunk.sequence,
        [&] {
          addUp(shares.q, results.q);
          addUp(shares.k, results.k);
        },
        [&](Scalar fill) { results.padKeys(chunk, keyHead, fill); });
  };
  sequences.launchOverChunks(
      {"delta_rule_groups", op.getDeterminism().getMode(), size / 16}, size,
      op.getKeyHeads(), program);
}

Tile DeltaRuleBackward::loadValues(Value tensor, const Chunk &chunk, Index head,
                                   const Range &slice) {
  return load(host.get(tensor), chunk.at(head, slice))
      .to(inputs.getOperandType());
}

Tiles DeltaRuleBackward::sumOverGroup(
    Index keyHead, ArrayRef<Tile> initial,
    function_ref<Tiles(Index head, Tiles totals)> add) {
  int64_t group = inputs.getGroupSize();
  if (group == 1)
    return add(keyHead, Tiles(initial));
  return loop(index(builder, group), 1, initial,
              [&](Index member, Tiles totals) {
                return add(keyHead * group + member, totals);
              });
}

Keys DeltaRuleBackward::differentiateChannels(const Chunk &chunk, Index head,
                                              const Keys &keys,
                                              ValueSum sumOverValues) {
  UprightScope upright(builder);
  auto sumMirrored = [&](ArrayRef<Tile> zeros, auto add) {
    UprightScope mirrored(builder, /*upright=*/false);
    return sumOverValues(zeros, add);
  };
  RowScales scales = walks.getScales(keys);
  Gates gates = inputs.getActivatedGates(chunk, head);
  auto [dKeys, dGates] =
      differentiateByChannel(keys, scales, gates, sumMirrored);
  results.storeGates(chunk, head, dGates, gates.g);
  return dKeys;
}

DeltaRuleBackward::Pairs
DeltaRuleBackward::differentiatePairs(const ChunkGradients &stages,
                                      ValueSum sumOverValues) {
  auto add = [&](const ValueSlice &slice, Tiles sums) -> Tiles {
    if (!results.needKeyStage())
      return {slice.addScores(sums[0]), sums[1], sums[2]};
    return {slice.addScores(sums[0]), slice.addOverlaps(sums[1]),
            sums[2] + slice.dotValues()};
  };
  Tile none = zeros({size, size});
  Tiles sums = sumOverValues({none, none, zeros(size)}, add);
  Tile weights = stages.getWeights();
  // A GPU thread has no room for F and E until the gates have their share.
  Tile f = setAside(stages.getF(sums[0] * weights));
  if (!results.needKeyStage())
    return {f};
  Tile weighed = setAside(sums[1] * weights);
  Tile pairs = setAside(f * stages.getOverlaps().qk);
  Tile solved = weighed * stages.getOverlaps().kk;
  Tile beta = sums[2] - stages.sumSolved(solved);
  Tile across = stages.sumAcross(pairs + stages.getE(solved), {}, {});
  Tile e = again(builder, [&] { return stages.getE(weighed); });
  return {f, e, {across, beta}};
}

Share DeltaRuleBackward::differentiateQueries(const ChunkGradients &stages,
                                              ValueSum sumOverValues,
                                              Tile total) {
  auto add = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addRecalls(sums[0])};
  };
  return stages.throughRecalls(sumOverValues(zeros(total.getShape()), add)[0],
                               total);
}

Tile DeltaRuleBackward::differentiateKeys(const Chunk &chunk, Index head,
                                          const ChunkGradients &stages,
                                          ValueSum sumOverValues, Tile total,
                                          const Gates &fromPairs,
                                          Tile queryPaths) {
  // Beside the total, a GPU thread has room for one sum over V at a time.
  auto addReads = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addReads(sums[0])};
  };
  auto addWrites = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addWrites(sums[0]), sums[1] + sum(slice.dotStates())};
  };
  Tile none = zeros(total.getShape());
  auto [read, betaFromState] =
      stages.throughReadsWithBeta(sumOverValues(none, addReads)[0], total);
  Tiles sums = sumOverValues({none, zeros({})}, addWrites);
  Share write = stages.throughWrites(sums[0], read.gradient);
  Gates dGates{.beta = fromPairs.beta - betaFromState};
  if (results.needGate())
    dGates.g = stages.differentiateGate(
        fromPairs.g +
            stages.sumAcross({}, queryPaths + read.paths, write.paths),
        sums[1]);
  results.storeGates(chunk, head, dGates);
  return write.gradient;
}

void lower(Host &host, const Sequences &sequences,
           GatedDeltaRuleBackwardOp op) {
  if (op->use_empty())
    return;
  ScheduleAttr schedule = op.getScheduleAttr();
  Family family = getFamily(schedule);
  bool takesAllValues = op.getValueSize() <= schedule.getSlice();
  if (takesAllValues && !family.hasWarps)
    lowerBackwardInCache(host, sequences, op);
  else if (takesAllValues && family.hasRoles &&
           !Narrowed::needsFactors(op.getK().getType().getElementType()))
    lowerBackwardInRoles(host, sequences, op);
  else
    lowerBackwardFromRecords(host, sequences, op);
}

} // namespace gdn::build
