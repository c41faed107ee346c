#include "gdn/Dialect/TileGpu/IR/Layouts.h"

#include "gdn/Dialect/Tile/IR/Divisibility.h"

using namespace mlir;

namespace gdn::tilegpu {

using Bases = SmallVector<int64_t>;

static constexpr size_t kLaneBits = 5;

/// first, 2 first, 4 first, ... below `end`.
static Bases doubling(int64_t first, int64_t end) {
  Bases bases;
  for (int64_t basis = first; basis < end; basis *= 2)
    bases.push_back(basis);
  return bases;
}

/// Removes the first `count` bases that `mask` allows. Zeros make up for any
/// that are missing, so the threads in excess hold copies.
static Bases take(Bases &bases, size_t count, int64_t mask = -1) {
  Bases taken;
  llvm::erase_if(bases, [&](int64_t basis) {
    if (taken.size() == count || !(basis & mask))
      return false;
    taken.push_back(basis);
    return true;
  });
  taken.resize(count, 0);
  return taken;
}

static LayoutAttr mapBases(LayoutAttr layout,
                           function_ref<int64_t(int64_t)> map) {
  Bases registers = llvm::map_to_vector(layout.getRegisters(), map);
  llvm::erase(registers, 0);
  return LayoutAttr::get(layout.getContext(), registers,
                         llvm::map_to_vector(layout.getLanes(), map),
                         llvm::map_to_vector(layout.getWarps(), map));
}

LayoutAttr getLayout(Type type) {
  auto tile = dyn_cast<TileType>(type);
  return tile ? dyn_cast_if_present<LayoutAttr>(tile.getEncoding()) : nullptr;
}

int64_t getAxisMask(TileType type, int64_t axis) {
  int64_t columns = type.getShape().back();
  return axis == type.getRank() - 1 ? columns - 1
                                    : type.getNumElements() - columns;
}

LayoutAttr getMmaLayout(TileType type, int64_t warps) {
  int64_t row = type.getDimSize(1);
  Bases registers{1, 8 * row}, lanes{2, 4, row, 2 * row, 4 * row};
  registers.append(doubling(8, row));
  Bases blocks = doubling(16 * row, type.getNumElements());
  Bases warpBases = take(blocks, llvm::Log2_64(warps));
  registers.append(blocks);
  return LayoutAttr::get(type.getContext(), registers, lanes, warpBases);
}

LayoutAttr getRightOperandLayout(TileType type, int64_t warps) {
  int64_t row = type.getDimSize(1);
  Bases registers{row, 8 * row}, lanes{2 * row, 4 * row, 1, 2, 4};
  registers.append(doubling(8, row));
  registers.append(doubling(16 * row, type.getNumElements()));
  return LayoutAttr::get(type.getContext(), registers, lanes,
                         Bases(llvm::Log2_64(warps), 0));
}

LayoutAttr getBlockedLayout(TileType type, int64_t warps, int64_t run,
                            std::optional<int64_t> wholeAxis) {
  Bases left = doubling(1, type.getNumElements());
  Bases registers = take(left, llvm::Log2_64(run));
  Bases lanes = take(left, kLaneBits);
  Bases warpBases = take(left, llvm::Log2_64(warps),
                         wholeAxis ? ~getAxisMask(type, *wholeAxis) : -1);
  registers.append(left);
  return LayoutAttr::get(type.getContext(), registers, lanes, warpBases);
}

LayoutAttr getWarpLayout(TileType type, int64_t warps) {
  int64_t run = std::max<int64_t>(type.getNumElements() / kLanes, 1);
  return getBlockedLayout(type, warps, run, /*wholeAxis=*/0);
}

TileType transpose(TileType type) {
  int64_t rows = type.getDimSize(0), columns = type.getDimSize(1);
  LayoutAttr layout = mapBases(getLayout(type), [&](int64_t index) {
    return index % columns * rows + index / columns;
  });
  return TileType::get({columns, rows}, type.getElementType(), layout);
}

LayoutAttr removeAxis(TileType type, int64_t axis) {
  int64_t columns = type.getDimSize(1);
  return mapBases(getLayout(type), [&](int64_t index) {
    return axis == 0 ? index % columns : index / columns;
  });
}

int64_t getRun(TileType type) {
  int64_t run = 1;
  for (int64_t basis : getLayout(type).getRegisters()) {
    if (basis != run || run == type.getShape().back())
      break;
    run *= 2;
  }
  return run;
}

bool isWithinWarp(TileType type, int64_t axis) {
  return llvm::none_of(getLayout(type).getWarps(), [&](int64_t basis) {
    return basis & getAxisMask(type, axis);
  });
}

int64_t getMaxWidth(tile::AccessOpInterface access) {
  MemRefType memory = access.getMemory().getType();
  if (access.getAlong().back() != memory.getRank() - 1 ||
      !memory.isLastDimUnitStride())
    return 1;
  int64_t bytes =
      std::min(tile::getAlignment(access.getMemory()), tile::kMaxAlignment);
  int64_t width = std::min(bytes * 8 / memory.getElementTypeBitWidth(),
                           tile::getDivisor(access.getOffsets().back()));
  if (!access.getValid().empty())
    width = std::min(width, tile::getDivisor(access.getValid().back()));
  return std::max<int64_t>(width, 1);
}

bool suitsTensorMap(tile::AccessOpInterface access) {
  constexpr int64_t kMaxRank = 5, kMaxBox = 256;
  TileType tile = access.getTileType();
  return tile.getRank() == 2 && tile.getDimSize(0) <= kMaxBox &&
         access.getMemory().getType().getRank() <= kMaxRank &&
         tile.getElementTypeBitWidth() == 16 &&
         2 * getMaxWidth(access) == tile::kMaxAlignment;
}

} // namespace gdn::tilegpu
