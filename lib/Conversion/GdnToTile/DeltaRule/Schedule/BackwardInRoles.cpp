// Under `wgmma`, the block that carries dZ backwards also differentiates each
// chunk, so only Z and U pass through global memory, and V is not read again.
// One copy of F and one of E in shared memory serve all their products.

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
    if (results.needStates())
      recordStates(size, factorizeAsIfWriting);
    launchBackwards([&](ArrayRef<Walk> parts, const Chunk &chunk,
                        Tiles dz) { return retreat(parts, chunk, dz); },
                    /*fused=*/true, kPartRows);
    results.finish();
  }

private:
  Tile narrow(Tile x) const { return x.to(inputs.getOperandType()); }

  ValueSlice loadPart(const Walk &part, const Chunk &chunk) {
    RoleScope role(builder, kValuesRole);
    auto [segment, head, slice] = part;
    return {.state = states.get(chunk, head, slice),
            .u = written ? written.get(chunk, head, slice).t() : Scaled(),
            .dOutput = {loadValues(op.getDOutput(), chunk, head, slice)}};
  }

  ChunkGradients prepare(const Chunk &chunk, Index head) {
    Keys keys = inputs.loadKeys(chunk, head / inputs.getGroupSize());
    auto [beta, decays] = walks.getGates(chunk, head);
    std::optional<RoleScope> role(std::in_place, builder, kKeysRole);
    RowScales scales = walks.getScales(keys);
    role.emplace(builder, kPairsRole);
    return {keys, scales, decays,
            factorize(scales, computeOverlaps(keys), decays, beta,
                      walks.getPrecisions())};
  }

  Tiles retreat(ArrayRef<Walk> parts, const Chunk &chunk, Tiles dStates) {
    tile::setRoles(getKernel(builder), kGradientRoles);
    SmallVector<ValueSlice, 2> slices;
    for (const Walk &part : parts)
      slices.push_back(loadPart(part, chunk));
    ChunkGradients stages = prepare(chunk, parts[0].head);
    Step step{stages.keys, stages.factors};

    std::optional<RoleScope> role(std::in_place, builder, kStateRole);
    Tile carried;
    for (auto [slice, dz] : llvm::zip_equal(slices, dStates))
      if (states) {
        slice.dState = {dz};
        carried = carried ? carried + slice.dotStates() : slice.dotStates();
      }
    for (auto [slice, dz] : llvm::zip_equal(slices, dStates)) {
      AgainScope scope(builder);
      Narrowed leaving = step.narrow(dz);
      slice.dState = leaving.get();
      dz = step.retreat(dz, leaving, slice.dOutput.values,
                        [&](Tile wT) { slice.w = {narrow(wT.t())}; });
    }
    role.reset();
    if (states)
      differentiate(stages, slices, chunk, parts[0].head, carried);
    // From W as it was handed over: there is no shared memory to transpose dV.
    role.emplace(builder, kPairsRole);
    for (auto [part, slice] : llvm::zip_equal(parts, slices))
      storeIfWanted(scaleRows(slice.w.values.toF32(), stages.factors.beta),
                    results.v, chunk.at(part.head, part.slice));
    return dStates;
  }

  /// `carried` is rowsum(Z * dZ).
  void differentiate(const ChunkGradients &stages, ArrayRef<ValueSlice> slices,
                     const Chunk &chunk, Index head, Tile carried) {
    auto [q, k] = stages.keys;
    auto sumOverValues = [&](auto add) {
      Tile total;
      for (const ValueSlice &slice : slices)
        total = (slice.*add)(total);
      return total;
    };
    std::optional<RoleScope> role(std::in_place, builder, kPairsRole);
    Tile wide =
        stages.getF(stages.weigh(sumOverValues(&ValueSlice::addScores)));
    Tile f = narrow(wide);
    Tile pairs = setAside(wide * stages.getOverlaps().qk);

    role.emplace(builder, kKeysRole);
    Share recall =
        stages.throughRecalls(sumOverValues(&ValueSlice::addRecalls));
    results.storeKeys(chunk, head, q, dot(f, k, recall.gradient), shares.q);

    role.emplace(builder, kPairsRole);
    Tile overlaps = sumOverValues(&ValueSlice::addOverlaps);
    Tile diagonal = getDiagonal(overlaps);
    wide = stages.getE(stages.weigh(overlaps));
    Tile e = narrow(wide);
    pairs = pairs + wide * stages.getOverlaps().kk;

    role.emplace(builder, kKeysRole);
    Share write = stages.throughWrites(sumOverValues(&ValueSlice::addWrites));
    // There is no room for two accumulators.
    Tile kept = setAside(narrow(write.gradient));
    Share read = stages.throughReads(sumOverValues(&ValueSlice::addReads));
    Tile dk = read.gradient + kept.toF32();
    Tile later = recall.paths + read.paths;
    dk = dot(e.t(), k, dot(e, k, dot(f.t(), q, dk)));
    results.storeKeys(chunk, head, k, dk, shares.k);

    role.emplace(builder, kPairsRole);
    Tile across = stages.sumAcross(pairs, later, write.paths);
    role.emplace(builder, tile::kStoreRole);
    results.storeGates(chunk, head,
                       {.g = stages.differentiateGate(across, sum(carried)),
                        .beta = divideByBeta(diagonal, stages.factors.beta)});
  }
};

} // namespace

void lowerBackwardInRoles(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op) {
  BackwardInRoles(host, sequences, op).build();
}

} // namespace gdn::build
