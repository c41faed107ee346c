// Sums of f32 without rounding, as tiles of i64. `gdn.round_limbs` describes
// the format.

#ifndef GDN_CONVERSION_GDNTOTILE_SUMS_LIMBS_H
#define GDN_CONVERSION_GDNTOTILE_SUMS_LIMBS_H

#include "Builder/Tile.h"

namespace gdn::build {

/// The `kLimbCount` limbs of a tile of f32.
Tiles splitIntoLimbs(Tile x);

Tiles addLimbs(Tiles limbs, llvm::ArrayRef<Tile> others);

/// An f32 whose conversion to `element` is the sum, rounded once to nearest
/// even. It is NaN if a term was, or if there were infinities of both signs.
Tile roundLimbs(llvm::ArrayRef<Tile> limbs, mlir::Type element);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_SUMS_LIMBS_H
