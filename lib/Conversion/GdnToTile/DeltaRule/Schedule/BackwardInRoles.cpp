// Under `wgmma`, the block that carries dZ backwards also differentiates each
// chunk, so only Z, U and T pass through global memory, and V is not read
// again. One copy of F and one of E in shared memory serve all their products.

#include "DeltaRule/Schedule/Backward.h"
#include "DeltaRule/Schedule/Roles.h"

using namespace mlir;

namespace gdn::build {
namespace {

/// Beside all of dZ, four warps have registers for the work on so many rows.
constexpr int64_t kPartRows = 64;

class BackwardInRoles : DeltaRuleBackward {
public:
  using DeltaRuleBackward::DeltaRuleBackward;

  void build() {
    if (results.needStates()) {
      Index batch = sequences.getBatchSize(), tokens = sequences.getTokens();
      inverses = host.allocate({batch, op.getValueHeads(), tokens, size},
                               inputs.getOperandType());
      crowds = host.allocate({batch, op.getValueHeads(), tokens},
                             builder.getF32Type());
      recordStates(size, [&](const Chunk &chunk, Index head) {
        Step step = walks.getStep(chunk, head, factorizeAsIfWriting);
        recordInverse(chunk, head, step);
        return step;
      });
    }
    launchBackwards([&](ArrayRef<Walk> parts, const Chunk &chunk,
                        Tiles dz) { return retreat(parts, chunk, dz); },
                    /*fused=*/true, kPartRows);
    results.finish();
  }

private:
  Tile narrow(Tile x) const { return x.to(inputs.getOperandType()); }

  /// The first walk's T is the true one unless a token writes nothing.
  void recordInverse(const Chunk &chunk, Index head, const Step &step) {
    auto [beta, decays] = walks.getGates(chunk, head);
    auto put = [&](const Factors &factors) {
      store(factors.t.front(), inverses, locateInverse(chunk, head));
      RoleScope role(builder, kAuxRole);
      store(factors.reserve.crowded, crowds, chunk.inHead(head));
      return Tiles();
    };
    auto findAgain = [&] {
      RoleScope role(builder, kAuxRole);
      AgainScope scope(builder);
      return put(factorize(walks.getScales(step.keys),
                           computeOverlaps(step.keys), decays, beta,
                           walks.getPrecisions()));
    };
    std::optional<RoleScope> role(std::in_place, builder, kGatesRole);
    Scalar differs =
        maximum(select(chunk.getMask() & equal(beta, 0.0), 1.0, zeros(size)));
    role.reset();
    rarely(0.0 < differs, findAgain, [&] { return put(step.factors); });
  }

  static SmallVector<Subscript, 4> locateInverse(const Chunk &chunk,
                                                 Index head) {
    return chunk.inHead(head, Range{0, chunk.size, chunk.size});
  }

  std::optional<RoughInverse> loadInverse(const Chunk &chunk, Index head) {
    if (!inverses)
      return std::nullopt;
    std::optional<RoleScope> role(std::in_place, builder, kValuesRole);
    Tile t = load(inverses, locateInverse(chunk, head));
    role.emplace(builder, kGatesRole);
    return RoughInverse{t, maximum(load(crowds, chunk.inHead(head)))};
  }

  /// In the order in which the last chunk's buffers come free.
  SmallVector<ValueSlice, 2> loadParts(ArrayRef<Walk> parts,
                                       const Chunk &chunk) {
    RoleScope role(builder, kValuesRole);
    SmallVector<ValueSlice, 2> slices;
    for (auto [segment, head, slice] : parts)
      slices.push_back(
          {.dOutput = {loadValues(op.getDOutput(), chunk, head, slice)}});
    if (!states)
      return slices;
    for (auto [part, slice] : llvm::zip_equal(parts, slices))
      slice.u = written.get(chunk, part.head, part.slice).t();
    for (auto [part, slice] : llvm::zip_equal(parts, slices))
      slice.state = states.get(chunk, part.head, part.slice);
    return slices;
  }

  ChunkGradients prepare(const Chunk &chunk, Index head,
                         std::optional<RoughInverse> inverse) {
    Keys keys = inputs.loadKeys(chunk, head / inputs.getGroupSize());
    auto [beta, decays] = walks.getGates(chunk, head);
    std::optional<RoleScope> role(std::in_place, builder, kKeysRole);
    RowScales scales = walks.getScales(keys);
    role.emplace(builder, kPairsRole);
    Overlaps overlaps = computeOverlaps(keys);
    overlaps.inverse = inverse;
    return {keys, scales, decays,
            factorize(scales, overlaps, decays, beta, walks.getPrecisions())};
  }

  Tiles retreat(ArrayRef<Walk> parts, const Chunk &chunk, Tiles dStates) {
    tile::setRoles(getKernel(builder), kGradientRoles);
    std::optional<RoughInverse> inverse = loadInverse(chunk, parts[0].head);
    SmallVector<ValueSlice, 2> slices = loadParts(parts, chunk);
    ChunkGradients stages = prepare(chunk, parts[0].head, inverse);
    Step step{stages.keys, stages.factors};
    // All parts share one copy of T's second term.
    const Reserve &reserve = stages.factors.reserve;
    Tile none = filled(builder, {size, size}, inputs.getOperandType(), 0.0);
    Tiles further =
        reserve.whenCrowded(none, [&] { return Tiles{reserve.t().front()}; });
    step.factors.reserve.t = [&] { return further; };

    std::optional<RoleScope> role(std::in_place, builder, kStateRole);
    for (auto [slice, dz] : llvm::zip_equal(slices, dStates)) {
      AgainScope scope(builder);
      Narrowed leaving = step.narrow(dz);
      slice.dState = leaving.get();
      dz = step.retreat(dz, leaving, slice.dOutput.values,
                        [&](Tile wT) { slice.w = {narrow(wT.t())}; });
    }
    role.reset();
    if (states)
      differentiate(stages, slices, chunk, parts[0].head);
    // From W as it was handed over: there is no shared memory to transpose dV.
    role.emplace(builder, kPairsRole);
    for (auto [part, slice] : llvm::zip_equal(parts, slices))
      storeIfWanted(scaleRows(slice.w.values.toF32(), stages.factors.beta),
                    results.v, chunk.at(part.head, part.slice));
    return dStates;
  }

  void differentiate(const ChunkGradients &stages, ArrayRef<ValueSlice> slices,
                     const Chunk &chunk, Index head) {
    auto [q, k] = stages.keys;
    auto sumOverValues = [&](auto add) {
      Tile total;
      for (const ValueSlice &slice : slices)
        total = (slice.*add)(total);
      return total;
    };
    auto addUp = [&](auto getVector) {
      Tile total = std::invoke(getVector, slices.front());
      for (const ValueSlice &slice : slices.drop_front())
        total = total + std::invoke(getVector, slice);
      return total;
    };
    std::optional<RoleScope> role(std::in_place, builder, kPairsRole);
    Tile weights = stages.getWeights();
    Tile wide = stages.getF(sumOverValues(&ValueSlice::addScores) * weights);
    Tile f = narrow(wide);
    Tile pairs = setAside(wide * stages.getOverlaps().qk);

    role.emplace(builder, kKeysRole);
    Share recall =
        stages.throughRecalls(sumOverValues(&ValueSlice::addRecalls));
    results.storeKeys(chunk, head, q, dot(f, k, recall.gradient), shares.q);

    role.emplace(builder, kPairsRole);
    Tile diagonal = addUp([](const ValueSlice &slice) {
      return dotRows(slice.w.values, slice.u.values);
    });
    wide = stages.getE(sumOverValues(&ValueSlice::addOverlaps) * weights);
    Tile e = narrow(wide);
    pairs = fma(wide, stages.getOverlaps().kk, pairs);

    role.emplace(builder, kKeysRole);
    Tile carried = addUp(&ValueSlice::dotStates);
    Share write = stages.throughWrites(sumOverValues(&ValueSlice::addWrites));
    // There is no room for two accumulators.
    Tile kept = setAside(narrow(write.gradient));
    Share read =
        stages.throughReads(sumOverValues(&ValueSlice::addReads), kept);
    Tile later = recall.paths + read.paths;
    Tile dk = dot(e.t(), k, dot(e, k, dot(f.t(), q, read.gradient)));
    results.storeKeys(chunk, head, k, dk, shares.k);

    role.emplace(builder, kPairsRole);
    Tile across = stages.sumAcross(pairs, later, write.paths);
    role.emplace(builder, tile::kStoreRole);
    results.storeGates(chunk, head,
                       {.g = stages.differentiateGate(across, sum(carried)),
                        .beta = divideByBeta(diagonal, stages.factors.beta)});
  }

  /// Of each chunk: T's first term, and in every row `Reserve::crowded`.
  Memory inverses, crowds;
};

} // namespace

void lowerBackwardInRoles(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op) {
  BackwardInRoles(host, sequences, op).build();
}

} // namespace gdn::build
