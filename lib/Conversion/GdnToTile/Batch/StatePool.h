// Which of a pool's states belongs to a sequence.

#ifndef GDN_CONVERSION_GDNTOTILE_BATCH_STATEPOOL_H
#define GDN_CONVERSION_GDNTOTILE_BATCH_STATEPOOL_H

#include "Batch/Sequences.h"

namespace gdn::build {

/// The host checks slots and ring positions only if it can read them, so each
/// program checks its own. With a bad one it touches no state and gives NaN.
class StatePool {
public:
  /// Requires the operands to fit the sequences. Any of them may be absent.
  StatePool(Host &host, const Sequences &sequences, mlir::Value pool,
            mlir::Value slots, mlir::Value positions = {});

  // In a kernel.

  /// Runs `real` with the number of the sequence's state. A sequence that has
  /// none, and the rows after the last boundary, get `padding` instead, with
  /// the value that fills their output.
  void dispatch(const Sequence &sequence,
                llvm::function_ref<void(Index slot)> real,
                llvm::function_ref<void(Scalar)> padding) const;
  /// For a sequence that an earlier kernel has found to have a slot of its own.
  Index getCheckedSlot(Index number) const;
  /// The tokens that a sequence has had so far; absent without a ring.
  Index getPosition(const Sequence &sequence) const;

private:
  const Sequences &sequences;
  Memory slots, positions;
  Index size;
};

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BATCH_STATEPOOL_H
