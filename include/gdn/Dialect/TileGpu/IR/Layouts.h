// The closed set of register layouts, and the algebra on them. A layout means
// something only with a shape, so these work on tile types that carry one.

#ifndef GDN_DIALECT_TILEGPU_IR_LAYOUTS_H
#define GDN_DIALECT_TILEGPU_IR_LAYOUTS_H

#include "gdn/Dialect/TileGpu/IR/TileGpu.h"

namespace gdn::tilegpu {

using TileType = mlir::RankedTensorType;

/// Null for a scalar, and for a tile that has none yet.
LayoutAttr getLayout(mlir::Type type);

/// The bits of a row-major index that give the position along `axis`.
int64_t getAxisMask(TileType type, int64_t axis);

/// What mma.sync takes as its left operand and gives as its result. A warp owns
/// 16 whole rows.
LayoutAttr getMmaLayout(TileType type, int64_t warps);

/// What mma.sync takes as its right operand, which every warp needs whole.
/// Registers run over a 16x16 block, then along the columns, then down.
LayoutAttr getRightOperandLayout(TileType type, int64_t warps);

/// Neighbouring threads hold neighbouring runs of `run` elements, as global
/// memory likes. Warps do not split `wholeAxis`.
LayoutAttr getBlockedLayout(TileType type, int64_t warps, int64_t run,
                            std::optional<int64_t> wholeAxis = std::nullopt);

/// Each warp holds the whole vector, in order across its lanes.
LayoutAttr getWarpLayout(TileType type, int64_t warps);

/// `type` with its axes swapped, and every element where it was.
TileType transpose(TileType type);

/// The layout of the vector that is left when `axis` of a matrix is removed.
LayoutAttr removeAxis(TileType type, int64_t axis);

/// How many neighbours along the last axis a thread holds in a row.
int64_t getRun(TileType type);

/// Whether each position along `axis` is in every warp that has any.
bool isWithinWarp(TileType type, int64_t axis);

/// How many elements one instruction can move to or from global memory, if a
/// thread holds them. The operands must show that they are adjacent, aligned,
/// and all valid or all not.
int64_t getMaxWidth(tile::AccessOpInterface access);

/// Whether the types and operands leave TMA able to move a whole tile.
bool suitsTensorMap(tile::AccessOpInterface access);

} // namespace gdn::tilegpu

#endif // GDN_DIALECT_TILEGPU_IR_LAYOUTS_H
