// One program's work on a slot.
//
// A token's chunked output does not depend on later tokens. So a step records
// its tokens in the slot, and runs the chunked form's stages on the open chunk
// as far as it goes. Only its own rows meet the state.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_EXTENSION_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_EXTENSION_H

#include "DeltaRule/Slots.h"

namespace gdn::build {

/// The tokens that a step takes in one turn.
inline constexpr int64_t kTurn = tile::kSizeMultiple;

/// The start of the chunk of `size` tokens that has `position`.
inline Index getChunkStart(Index position, int64_t size) {
  return llvm::isPowerOf2_64(size) ? position & -size : position / size * size;
}

/// A stretch of one sequence, from `position` on, and one part of its slot.
struct Extension {
  const Slots &slots;
  const SlotPart &part;
  Memory output;
  Sequence sequence;
  Index position, head;
  Range slice;
};

/// Who takes the state after the last token, and whether in this run.
struct Ending {
  explicit operator bool() const { return bool(isWanted); }

  Scalar isWanted;
  std::function<void(const Band &, Tile)> take;
};

/// Stores the stretch's outputs, and takes the slot from the least position
/// `least` to `next`.
void extendSlot(const Extension &extension, Index least, Index next,
                const Ending &ending);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_EXTENSION_H
