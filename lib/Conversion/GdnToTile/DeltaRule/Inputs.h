// Reads and activates the inputs of the gated delta rule, for all its forms.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H

#include "Batch/Sequences.h"

namespace gdn::build {

/// A chunk of one q/k head.
struct Keys {
  Tile q, k;
};

/// A chunk of one value head.
struct Gates {
  Tile g, beta;
};

/// One state in a buffer of them. It moves as f32 [V, K], whatever its layout.
struct StoredState {
  /// An absent state is zero, and is not stored.
  Tile load(const Range &values, const Range &keys) const;
  void store(Tile state, const Range &values, const Range &keys) const;

  Memory memory;
  /// All subscripts but the last two.
  llvm::SmallVector<Index, 3> place;
  bool vFirst;

private:
  llvm::SmallVector<Subscript, 5> locate(const Range &values,
                                         const Range &keys) const;
};

class DeltaRuleInputs {
public:
  /// Requires the inputs' sizes to fit together.
  DeltaRuleInputs(Host &host, const Sequences &sequences, DeltaRuleOperator op);

  bool isOnCpu() const { return schedule.getKind() == ScheduleKind::Simd; }
  /// Of the products' operands. A CPU gains nothing from narrow ones.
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

  /// These move the rows `slice` of a StoredState in an [N, HV, ...] buffer.
  Tile loadState(Memory states, Index number, Index head,
                 const Range &slice) const;
  void storeState(Tile state, Memory states, Index number, Index head,
                  const Range &slice) const;

private:
  Tile addBias(Tile g, Index head) const;
  Scalar getRate(Index head) const;

  Host &host;
  mutable DeltaRuleOperator op;
  ScheduleAttr schedule;
  mlir::Type operandType;
};

/// What the L2 norm multiplies `x` by: one factor for each row of a matrix, or
/// a scalar for a vector.
Tile inverseNorm(Tile x);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_INPUTS_H
