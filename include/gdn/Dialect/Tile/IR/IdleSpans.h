// Lets a GPU leave out the programs of empty spans.
//
// A caller who cannot count a row's sequences on the host passes as many as
// there could be, and the grid grows with them. Even a block that leaves at
// once takes a microsecond or two, and may have a processor to itself.

#ifndef GDN_DIALECT_TILE_IR_IDLESPANS_H
#define GDN_DIALECT_TILE_IR_IDLESPANS_H

#include "gdn/Dialect/Tile/IR/Tile.h"

namespace gdn::tile {

/// On a kernel's memref<4xi64>, which holds the fields below. The value is the
/// size of the pieces whose slots lie along axis 2, or 0 if spans do. The
/// programs of the idle spans need not run.
inline constexpr llvm::StringLiteral kIdleAttr = "tile.idle";
/// The idle spans are `Count` empty ones from number `First` on, and start at
/// `Row`. One more span follows them, and ends at `End`.
enum class IdleField : uint8_t { First, Count, Row, End };
inline constexpr int64_t kIdleFields = 4;

/// On an index of such a kernel. A GPU starts at most this many blocks along
/// axis 2, which take the other programs in turns.
inline constexpr llvm::StringLiteral kBlocksAttr = "tile.blocks";

/// The argument of `kernel` that has the attribute `name`, or null.
inline mlir::BlockArgument findArgument(KernelOp kernel, llvm::StringRef name) {
  for (mlir::BlockArgument argument : kernel.getArguments())
    if (kernel.getArgAttr(argument.getArgNumber(), name))
      return argument;
  return {};
}

} // namespace gdn::tile

#endif // GDN_DIALECT_TILE_IR_IDLESPANS_H
