#include "Spelling.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace gdn::tilegpu {

std::string spellType(Type type) {
  if (isa<SharedType>(type))
    return "Shared";
  if (isa<FloatType>(type))
    return type.isF32() ? "float" : type.isBF16() ? "BFloat16" : "Float16";
  return type.isInteger(1) ? "bool" : type.isInteger(32) ? "int" : "Index";
}

std::string spellConstant(TypedAttr scalar) {
  std::string type = spellType(scalar.getType());
  if (auto integer = dyn_cast<IntegerAttr>(scalar))
    return formatv("{0}({1})", type, integer.getValue().getSExtValue());
  APFloat value = cast<FloatAttr>(scalar).getValue();
  uint64_t bits = value.bitcastToAPInt().getZExtValue();
  if (!scalar.getType().isF32())
    return formatv("{0}{{{1:x}}", type, bits);
  if (!value.isNormal() && !value.isZero())
    return formatv("__uint_as_float({0:x}u)", bits);
  // Nine digits tell any two floats apart.
  return formatv("{0:e8}f", value.convertToFloat());
}

static std::string spellBases(ArrayRef<int64_t> bases) {
  return formatv("Bases<{0}>", llvm::make_range(bases.begin(), bases.end()));
}

std::string spellRegistersWithout(TileType matrix, int64_t axis) {
  SmallVector<int64_t> bases;
  int kept = 0;
  for (int64_t basis : getLayout(matrix).getRegisters())
    bases.push_back(basis & getAxisMask(matrix, axis) ? 0 : 1 << kept++);
  return spellBases(bases);
}

std::string LayoutNames::spellMap(LayoutAttr layout,
                                  function_ref<int64_t(int64_t)> map) const {
  SmallVector<int64_t> threads(layout.getLanes());
  llvm::append_range(threads, layout.getWarps());
  return formatv("Map<{0}, {1}{2}>",
                 spellBases(llvm::map_to_vector(layout.getRegisters(), map)),
                 spellBases(llvm::map_to_vector(threads, map)),
                 sharing == Sharing::All      ? ""
                 : sharing == Sharing::Little ? ", Sharing::Little"
                                              : ", Sharing::None");
}

std::string LayoutNames::getName(StringRef prefix, const std::string &type) {
  auto [entry, isNew] = names.try_emplace(type);
  if (isNew) {
    entry->second = formatv("{0}{1}", prefix, declarations.size());
    declarations.push_back(formatv("using {0} = {1};", entry->second, type));
  }
  return entry->second;
}

std::string LayoutNames::getIndices(LayoutAttr layout) {
  return getName("Layout", spellMap(layout, std::identity()));
}

std::string LayoutNames::getOffsets(LayoutAttr layout, SharedType buffer) {
  std::string map = spellMap(
      layout, [&](int64_t index) { return buffer.getByteOffset(index); });
  return getName("Offsets", hasFixedBuffers ? "Concealed<" + map + ">" : map);
}

std::string LayoutNames::getOffsets(SharedType buffer) {
  SmallVector<int64_t> bases;
  for (int64_t index = 1; index < buffer.getTile().getNumElements(); index *= 2)
    bases.push_back(buffer.getByteOffset(index));
  return getName("Offsets", spellBases(bases));
}

std::string LayoutNames::getAccess(TileType tile, SharedType buffer,
                                   bool writing) {
  LayoutAttr layout = getLayout(tile);
  ArrayRef<int64_t> registers = layout.getRegisters();
  ArrayRef<int64_t> lanes = layout.getLanes();
  std::string element = spellType(tile.getElementType());

  // In an 8x8 matrix, a register's first bit and a lane's first two run one
  // way, and the lane's other three the other. One of them must be along a row
  // in memory. Eight lanes give the addresses of the rows of each matrix.
  if (buffer.getElementBytes() == 2 && registers.size() >= 3 &&
      !llvm::is_contained(lanes, 0) && (canStoreMatrices || !writing)) {
    SmallVector<int64_t> inner{registers[0], lanes[0], lanes[1]};
    SmallVector<int64_t> outer(lanes.drop_front(2));
    const SmallVector<int64_t> row{1, 2, 4};
    if (inner == row || outer == row) {
      bool transposed = outer == row;
      SmallVector<int64_t> addresses = transposed ? inner : outer;
      addresses.append({registers[1], registers[2]});
      SmallVector<int64_t> steps(registers);
      std::fill_n(steps.begin(), 3, 0);
      auto rows = LayoutAttr::get(tile.getContext(), steps, addresses,
                                  layout.getWarps());
      return getName("Access", formatv("Matrices<{0}, {1}, {2}>", element,
                                       transposed, getOffsets(rows, buffer)));
    }
  }
  int64_t width =
      std::min(getRun(tile), tile::kMaxAlignment / buffer.getElementBytes());
  return getName("Access", formatv("Vectors<{0}, {1}, {2}>", element, width,
                                   getOffsets(layout, buffer)));
}

} // namespace gdn::tilegpu
