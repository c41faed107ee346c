// Reads and activates the inputs of the gated delta rule, for all its forms.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H

#include "Batch/Sequences.h"
#include "DeltaRule/Math/Stages.h"
#include "DeltaRule/StoredState.h"

namespace gdn::build {

class DeltaRuleInputs {
public:
  /// Requires the inputs' sizes to fit together.
  DeltaRuleInputs(Host &host, const Sequences &sequences, DeltaRuleOperator op);

  /// Of the products' operands. SIMD gains nothing from narrow ones.
  mlir::Type getOperandType() const { return operandType; }
  /// The value heads that share a q/k head.
  int64_t getGroupSize() const { return op.getValueHeads() / op.getKeyHeads(); }
  /// How many slices cover V. Their `size` is the schedule's unless given.
  int64_t getSliceCount(int64_t size = 0) const;

  // In a kernel.

  Range getKeyColumns() const;
  Range getValueColumns(Index slice, int64_t size = 0) const;
  Scalar getScale() const;

  /// Those of a chunk's gates in `g`, and in its gradient.
  llvm::SmallVector<Subscript, 4> locateGates(const Chunk &chunk,
                                              Index head) const;
  /// `x`, which has a row for each token, but zero past the end of the
  /// sequence.
  static Tile ofTokens(const Chunk &chunk, Tile x);

  /// These take an f32 scalar or tile. Gates of channels run along its last
  /// axis.
  Tile activateGate(Tile g, Index head) const;
  Tile activateBeta(Tile beta) const;
  /// The derivatives of the two activations.
  Tile getGateSlope(Tile g, Index head) const;
  Tile getBetaSlope(Tile beta) const;
  /// That of the `activated` gate by A_log. It is finite, even for -inf.
  Tile getRateSlope(Tile g, Tile activated, Index head) const;

  Keys loadKeys(const Chunk &chunk, Index keyHead) const;
  /// In f32, as they were given.
  Gates loadGates(const Chunk &chunk, Index head) const;
  /// The result is zero past the end of the sequence, and g has a floor.
  Gates getActivatedGates(const Chunk &chunk, Index head) const;
  /// The same as a walk takes them.
  Gates getWalkGates(const Chunk &chunk, Index head) const;

  Host &host;
  const Sequences &sequences;
  mutable DeltaRuleOperator op;
  const ScheduleAttr schedule;
  const Family family;
  const StateLayout layout;
  /// If it is set, the walks take a sequence's state from this place in a pool,
  /// and leave it there.
  std::function<StoredMatrix(Index sequence, Index head)> locateInPool;

private:
  Tile addBias(Tile g, Index head) const;
  Scalar getRate(Index head) const;

  mlir::Type operandType;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H
