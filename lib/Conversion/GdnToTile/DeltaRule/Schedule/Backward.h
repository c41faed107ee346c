// What the schedules of the gated delta rule's backward share.
//
// A first walk finds the states again, and a second carries their gradient
// backwards. The schedules differ in what the walks record, and in where the
// chunks are differentiated.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_BACKWARD_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SCHEDULE_BACKWARD_H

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
  /// Its steps are the walks' own unless `getStep` is given.
  using StepSource = llvm::function_ref<Step(const Chunk &, Index head)>;
  void recordStates(int64_t tokens, StepSource getStep = {});

  using Visitor = llvm::function_ref<Tile(const Walk &, const Chunk &, Tile)>;
  /// Launches the second walk. `retreat` gives the gradient of the state before
  /// a chunk. `pad` fills the padding of what it stores, other than dv.
  void launchBackwards(
      Visitor retreat,
      llvm::function_ref<void(const Chunk &, Index head, Scalar)> pad = {});

  // In a kernel.

  Tile loadValues(mlir::Value tensor, const Chunk &chunk, Index head,
                  const Range &slice);
  /// Stores dV, and gives the gradient of the state before the chunk.
  Tile finishStep(const Walk &walk, const Chunk &chunk, const Step &step,
                  Tile dState, Tile dOutput, Tile wT);
  /// Carries a total through `add` over the value heads that share `keyHead`,
  /// in order. For a lone head it starts absent.
  Tile sumOverGroup(Index keyHead,
                    llvm::function_ref<Tile(Index head, Tile total)> add);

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
