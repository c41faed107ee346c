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

void DeltaRuleBackward::recordStates(int64_t tokens, Factorizer factorizer) {
  recordStatesAlongside(tokens, factorizer);
  walks.launch("delta_rule_states", routes.pop_back_val());
}

void DeltaRuleBackward::recordStatesAlongside(int64_t tokens,
                                              Factorizer factorizer) {
  states = Record(inputs, Record::Kind::States, tokens);
  written = Record(inputs, Record::Kind::Values, size);
  auto advance = [=, this](const Walk &walk, const Chunk &chunk, Tile z) {
    auto [segment, head, slice] = walk;
    Step step = walks.getStep(chunk, head, factorizer);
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
      auto add = [&](Index head, Tile total) {
        return total + load(share, chunk.at(head, columns)).toF32();
      };
      if (result)
        store(sumOverGroup(keyHead, add), result, chunk.at(keyHead, columns));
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

Tile DeltaRuleBackward::sumOverGroup(
    Index keyHead, function_ref<Tile(Index head, Tile total)> add) {
  int64_t group = inputs.getGroupSize();
  if (group == 1)
    return add(keyHead, {});
  return loop(index(builder, group), 1,
              zeros({size, inputs.getKeyColumns().size}),
              [&](Index member, Tiles total) -> Tiles {
                return {add(keyHead * group + member, total[0])};
              })[0];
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

static Tile addTo(Tile total, Tile x) { return total ? total + x : x; }

Share DeltaRuleBackward::differentiateQueries(const ChunkGradients &stages,
                                              ValueSum sumOverValues,
                                              Tile total) {
  Tile k = stages.keys.k;
  auto add = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addScores(sums[0]), slice.addRecalls(sums[1])};
  };
  Tiles sums = sumOverValues({zeros({size, size}), zeros(k.getShape())}, add);
  auto [dq, paths] = stages.throughRecalls(sums[1]);
  dq = addTo(total, dq);
  Narrowed f(stages.getF(stages.weigh(sums[0])), k.getElementType());
  return {f.times(k, dq), paths};
}

/// A GPU thread has room for one of the sums over V at a time.
Tile DeltaRuleBackward::differentiateKeys(const Chunk &chunk, Index head,
                                          const ChunkGradients &stages,
                                          ValueSum sumOverValues, Tile total,
                                          Tile queryPaths) {
  auto [q, k] = stages.keys;
  Type type = k.getElementType();
  auto addReads = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addReads(sums[0])};
  };
  Tile reads = sumOverValues({zeros(k.getShape())}, addReads)[0];
  auto [read, betaFromState] = stages.throughReadsWithBeta(reads);
  Tile dk = addTo(total, read.gradient);
  Tile later = queryPaths ? queryPaths + read.paths : Tile();

  auto addWrites = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addWrites(sums[0]), sums[1] + sum(slice.dotStates())};
  };
  Tiles writes = sumOverValues({zeros(k.getShape()), zeros({})}, addWrites);
  Share write = stages.throughWrites(writes[0]);
  dk = dk + write.gradient;

  auto addScores = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    return {slice.addScores(sums[0])};
  };
  Tile f = stages.getF(
      stages.weigh(sumOverValues({zeros({size, size})}, addScores)[0]));
  Tile pairs = setAside(f * stages.getOverlaps().qk);
  dk = Narrowed(f.t(), type).times(q, dk);

  auto addOverlaps = [](const ValueSlice &slice, Tiles sums) -> Tiles {
    Tile values = sums[1] + slice.dotValues();
    return {slice.addOverlaps(sums[0]), values};
  };
  Tiles sums = sumOverValues({zeros({size, size}), zeros(size)}, addOverlaps);
  Tile weighed = stages.weigh(sums[0]);
  Tile solved = weighed * stages.getOverlaps().kk;
  Gates dGates{.beta =
                   stages.differentiateBeta(sums[1], betaFromState, solved)};
  // This adds E * K K^T, before E itself takes any registers.
  pairs = pairs + stages.getE(solved);
  Tile e = stages.getE(weighed);
  Narrowed bothWays(e + e.t(), type);
  setAside(bothWays.get().values);
  if (later)
    dGates.g = stages.differentiateGate(
        stages.sumAcross(pairs, later, write.paths), writes[1]);
  dk = bothWays.times(k, dk);
  results.storeGates(chunk, head, dGates);
  return dk;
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
