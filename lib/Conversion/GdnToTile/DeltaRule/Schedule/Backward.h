// What the schedules of the gated delta rule's backward share.
//
// A first walk finds the states again, and a second carries their gradient
// backwards. The schedules differ in what the walks record, and in where the
// chunks are differentiated.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_BACKWARD_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_BACKWARD_H

#include "DeltaRule/Math/ChannelGates.h"
#include "DeltaRule/Results.h"
#include "DeltaRule/Schedule/Records.h"
#include "DeltaRule/SegmentStates.h"

namespace gdn::build {

class DeltaRuleBackward {
public:
  /// Launches what finds the states, and their gradients, at the cuts.
  DeltaRuleBackward(Host &host, const Sequences &sequences,
                    GatedDeltaRuleBackwardOp op);
  DeltaRuleBackward(const DeltaRuleBackward &) = delete;

protected:
  // On the host.

  /// Launches the first walk, which records U, and Z once in so many `tokens`.
  /// Its steps are the usual ones unless `getStep` gives them.
  using StepMaker = std::function<Step(const Chunk &, Index head)>;
  void recordStates(int64_t tokens, const StepMaker &getStep = nullptr);
  /// Leaves it to the launch of the second, which must not read the records.
  void recordStatesAlongside(int64_t tokens,
                             const StepMaker &getStep = nullptr);

  /// Launches the second walk. `retreat` gives the gradient of the state before
  /// a chunk, whole or in parts of `partRows`. If it is `fused` it also gives
  /// all gradients, and stores those of q and k to `shares`.
  using Visitor = llvm::function_ref<Tiles(llvm::ArrayRef<Walk> parts,
                                           const Chunk &, Tiles)>;
  void launchBackwards(Visitor retreat, bool fused, int64_t partRows = 0);

  // In a kernel.

  Tile loadValues(mlir::Value tensor, const Chunk &chunk, Index head,
                  const Range &slice);
  /// Carries totals through `add` over the value heads that share `keyHead`, in
  /// order.
  Tiles sumOverGroup(Index keyHead, llvm::ArrayRef<Tile> initial,
                     llvm::function_ref<Tiles(Index head, Tiles totals)> add);
  Tile zeros(llvm::ArrayRef<int64_t> shape) {
    return filled(builder, shape, builder.getF32Type(), 0.0);
  }

  /// With a gate for each channel there is one stage. It stores the gates'
  /// gradients, and gives this head's share of the others.
  Keys differentiateChannels(const Chunk &chunk, Index head, const Keys &keys,
                             ValueSum sumOverValues);

  /// Otherwise there are three. The first finds what passes between the chunk's
  /// own tokens. It gives only `f` unless the third is needed.
  struct Pairs {
    Tile f, e;
    Gates gates;
  };
  Pairs differentiatePairs(const ChunkGradients &stages,
                           ValueSum sumOverValues);
  /// The others add to `total` what passes through Z, and through Z and dZ. The
  /// last stores the gates' gradients, for which it needs the earlier shares.
  Share differentiateQueries(const ChunkGradients &stages,
                             ValueSum sumOverValues, Tile total);
  Tile differentiateKeys(const Chunk &chunk, Index head,
                         const ChunkGradients &stages, ValueSum sumOverValues,
                         Tile total, const Gates &fromPairs, Tile queryPaths);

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
  /// Z and U.
  Record states, written;
  /// Each value head's dq and dk: the results, unless heads share q and k.
  Keys shares;

private:
  void launchGroupSums();

  /// The walks that wait for their launch.
  llvm::SmallVector<Route, 2> routes;
};

/// For a CPU whose walks take all of V.
void lowerBackwardInCache(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op);
/// For `wgmma`, if its walks take all of V and their operands need no factors.
void lowerBackwardInRoles(Host &host, const Sequences &sequences,
                          GatedDeltaRuleBackwardOp op);
/// For any schedule and shape.
void lowerBackwardFromRecords(Host &host, const Sequences &sequences,
                              GatedDeltaRuleBackwardOp op);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_BACKWARD_H
