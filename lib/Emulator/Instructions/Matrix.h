//===- Matrix.h - Tiles and their products, for mma and wgmma -------------===//
//
// Every fragment is made of tiles of 8 rows by 16 bytes. A register holds one
// tile: lane `l` has word `l % 4` of row `l / 4`. So a slot, read as memory, is
// its tile in row-major order.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_INSTRUCTIONS_MATRIX_H
#define GDN_LIB_EMULATOR_INSTRUCTIONS_MATRIX_H

#include "Decode/Decoder.h"

namespace gdn::emu {

inline constexpr unsigned tileRows = 8, wordsPerRow = 4;

/// The registers of an m16n8 product. The tiles of A alternate between its
/// upper and lower eight rows and then advance along k. A tile of B has a row
/// for each column of B. `c[2 * h + j]` holds the elements of half `h` whose
/// column is `2 * (lane % 4) + j`.
struct Fragments {
  Type::Kind kind;
  unsigned numTilesAlongK;
  std::array<const Lanes *, 4> a, c;
  std::array<const Lanes *, 2> b;
};

/// Writes A B + C to four slots. Products are exact in f32; they are added in
/// the order of k.
void multiply(Warp &warp, const Fragments &in, const Slot *results);

/// Transposes a tile of 8 by 8 16-bit elements.
Lanes transpose(const Lanes &tile);

/// Takes `.sync.aligned`.
void takeWarpWideModifiers(Decoder &d);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_INSTRUCTIONS_MATRIX_H
