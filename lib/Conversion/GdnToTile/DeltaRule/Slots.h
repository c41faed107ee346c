// The slots of `extend`, as its kernels read and write them.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_SLOTS_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_SLOTS_H

#include "DeltaRule/Inputs.h"

#include "gdn/Dialect/Gdn/IR/SlotLayout.h"

namespace gdn::build {

/// Some rows of a program's slice of the state. They need none of the others.
struct Band {
  /// Within the slice.
  Index first;
  /// Their columns of v.
  Range values;
};

/// The fields of all the slots of a pool.
struct Slots {
  /// Requires the pool to have this op's layout, and to reach its positions.
  Slots(const DeltaRuleInputs &inputs, ExtendDeltaRuleOp op);

  StoredMatrix locateState(Index slot, Index head) const {
    return {states, {slot, head}, layout.isTransposed};
  }

  /// The whole slice on a CPU. On a GPU it is the rows of at most four warps,
  /// since each warp finds the chunk's factors for itself.
  int64_t getBandSize() const;
  /// The band from row `first` of a program's `slice`.
  Band getBand(const Range &slice, Index first) const;

  const DeltaRuleInputs &inputs;
  const SlotLayout layout;
  /// How far a position may lie behind the furthest one.
  const int64_t rollback;
  Memory headers, states, keys, surprises, gates, betas;
};

/// `count` of a slot's rows from `first` on, in a tile of `size`.
struct Rows {
  Index first;
  int64_t size;
  Index count;

  Range get() const { return {first, size, count}; }
};

/// What one program owns of a slot.
class SlotPart {
public:
  SlotPart(const Slots &slots, Index slot, Index head, Index sliceNumber);

  /// Whether a call from the position `first` may go on after `done` tokens,
  /// and the least position that the slot then has. Position 0 needs nothing of
  /// the slot.
  std::pair<Scalar, Index> reach(Index first, Index done) const;
  void storeHeader(Index least, Index most) const;

  Tile loadState(const Band &band) const;
  void storeState(const Band &band, Tile state) const;

  /// The rest of each tile is zero. Keys are of the operands' type.
  Tile loadKeys(const Rows &rows) const;
  Gates loadGates(const Rows &rows) const;
  Summand loadSurprises(const Rows &rows, const Band &band) const;
  void storeTokens(const Rows &rows, Tile keys, const Gates &gates) const;
  void storeSurprises(const Rows &rows, const Band &band,
                      const Terms &terms) const;

  /// Drops the rows of a chunk, and moves the `count` after them to the front.
  void dropChunk(Index count) const;

private:
  llvm::SmallVector<Subscript, 5> locate(Memory field, const Rows &rows) const;
  llvm::SmallVector<Subscript, 5> locateTerm(const Rows &rows, const Band &band,
                                             int64_t term) const;

  const Slots &slots;
  Index slot, head, sliceNumber;
};

/// The shortest vector of `type` that starts with `entries`.
Tile listOf(llvm::ArrayRef<Index> entries, mlir::Type type);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_SLOTS_H
