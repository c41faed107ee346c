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
  /// How many of the schedule's slices cover V.
  int64_t getSliceCount() const;

  // In a kernel.

  Range getKeyColumns() const;
  Range getValueColumns(Index slice) const;
  Scalar getScale() const;

  /// These take an f32 scalar or tile.
  Tile activateGate(Tile g, Index head) const;
  Tile activateBeta(Tile beta) const;
  /// The derivatives of the two activations.
  Tile getGateSlope(Tile g, Index head) const;
  Tile getBetaSlope(Tile beta) const;

  Keys loadKeys(const Chunk &chunk, Index keyHead) const;
  /// In f32, as they were given.
  Gates loadGates(const Chunk &chunk, Index head) const;
  /// The result is zero past the end of the sequence, and g has a floor.
  Gates getActivatedGates(const Chunk &chunk, Index head) const;

  Host &host;
  const Sequences &sequences;
  mutable DeltaRuleOperator op;
  const ScheduleAttr schedule;
  const Family family;
  const StateLayout layout;

private:
  Tile addBias(Tile g, Index head) const;
  Scalar getRate(Index head) const;

  mlir::Type operandType;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H
