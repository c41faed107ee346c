// The tilegpu dialect, with its attribute, type and ops.

#include "gdn/Dialect/Tile/IR/LayoutInterface.h"
#include "gdn/Dialect/TileGpu/IR/Layouts.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace gdn::tilegpu;

#include "gdn/Dialect/TileGpu/IR/TileGpuDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuTypes.cpp.inc"

#define GET_OP_CLASSES
#include "gdn/Dialect/TileGpu/IR/TileGpuOps.cpp.inc"

namespace {
/// Prints each layout once, at the top of the file.
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attribute))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};

struct LayoutRules : gdn::tile::LayoutInterface {
  using LayoutInterface::LayoutInterface;

  Attribute transpose(TileType matrix) const override {
    return getLayout(gdn::tilegpu::transpose(matrix));
  }
  Attribute reduce(TileType matrix, int64_t axis) const override {
    return removeAxis(matrix, axis);
  }
};
} // namespace

void TileGpuDialect::initialize() {
  addAttributes<LayoutAttr>();
  addTypes<SharedType>();
  addOperations<
#define GET_OP_LIST
#include "gdn/Dialect/TileGpu/IR/TileGpuOps.cpp.inc"
      >();
  addInterfaces<LayoutAliases, LayoutRules>();
}

//===----------------------------------------------------------------------===//
// LayoutAttr
//===----------------------------------------------------------------------===//

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  auto parseBases = [&](StringRef name, SmallVector<int64_t> &bases) {
    return parser.parseKeyword(name) || parser.parseEqual() ||
           parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
             return parser.parseInteger(bases.emplace_back());
           });
  };
  SmallVector<int64_t> registers, lanes, warps;
  if (parser.parseLess() || parseBases("registers", registers) ||
      parser.parseComma() || parseBases("lanes", lanes) ||
      parser.parseComma() || parseBases("warps", warps) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<LayoutAttr>(loc, parser.getContext(), registers,
                                       lanes, warps);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << "<registers = [" << getRegisters() << "], lanes = [" << getLanes()
          << "], warps = [" << getWarps() << "]>";
}

LogicalResult LayoutAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> registers,
                                 ArrayRef<int64_t> lanes,
                                 ArrayRef<int64_t> warps) {
  if (lanes.size() != llvm::Log2_64(kLanes))
    return emitError() << "a layout needs 5 lane bases, got " << lanes.size();
  int64_t seen = 0;
  for (int64_t basis : llvm::concat<const int64_t>(registers, lanes, warps)) {
    if (basis < 0 || llvm::popcount(uint64_t(basis)) > 1 || (seen & basis))
      return emitError() << "each basis must be 0 or a new power of two, got "
                         << basis;
    seen |= basis;
  }
  return success();
}

//===----------------------------------------------------------------------===//
// SharedType
//===----------------------------------------------------------------------===//

int64_t SharedType::getElementBytes() const {
  return llvm::divideCeil(getTile().getElementTypeBitWidth(), 8);
}

int64_t SharedType::getSlotBytes() const {
  return getTile().getNumElements() * getElementBytes();
}

int64_t SharedType::getByteOffset(int64_t index) const {
  // The 32 banks span a line of 128 bytes; short rows share one.
  constexpr int64_t kPiece = 16, kLine = 128;
  int64_t row = getTile().getShape().back() * getElementBytes();
  int64_t offset = index * getElementBytes();
  int64_t line = offset / std::max(row, kLine);
  int64_t pieces = std::min(row, kLine) / kPiece;
  return offset ^ (line % pieces * kPiece);
}

bool gdn::tilegpu::holds(Type buffer, Type tile) {
  auto shared = dyn_cast<SharedType>(buffer);
  auto tensor = dyn_cast<RankedTensorType>(tile);
  return shared && tensor && shared.getSlots() == 1 &&
         shared.getTile() == tensor.dropEncoding();
}

AllocOp gdn::tilegpu::getAllocation(Value buffer) {
  while (auto slot = buffer.getDefiningOp<SlotOp>())
    buffer = slot.getRing();
  return buffer.getDefiningOp<AllocOp>();
}
