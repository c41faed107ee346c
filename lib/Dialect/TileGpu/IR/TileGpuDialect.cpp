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

/// The bound keeps sizes in bytes far from overflow.
static bool isGpuShape(ArrayRef<int64_t> shape) {
  constexpr int64_t kMaxSize = 1 << 16;
  return !shape.empty() && shape.size() <= 2 &&
         llvm::all_of(shape, [](int64_t size) {
           return size >= gdn::tile::kSizeMultiple && size <= kMaxSize &&
                  llvm::isPowerOf2_64(size);
         });
}

bool LayoutAttr::covers(ArrayRef<int64_t> shape) const {
  int64_t reach = 0;
  for (int64_t basis :
       llvm::concat<const int64_t>(getRegisters(), getLanes(), getWarps()))
    reach |= basis;
  return isGpuShape(shape) && !llvm::is_contained(getRegisters(), 0) &&
         reach == ShapedType::getNumElements(shape) - 1;
}

LogicalResult
LayoutAttr::verifyEncoding(ArrayRef<int64_t> shape, Type,
                           function_ref<InFlightDiagnostic()> emitError) const {
  if (covers(shape))
    return success();
  return emitError() << "a layout needs one basis for each bit of its tile's "
                        "row-major index";
}

//===----------------------------------------------------------------------===//
// SharedType
//===----------------------------------------------------------------------===//

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 RankedTensorType tile, int64_t slots) {
  constexpr int64_t kMaxSlots = 8;
  Type element = tile.getElementType();
  if (!isGpuShape(tile.getShape()) || tile.getEncoding() ||
      !(gdn::tile::isStorable(element) || element.isSignlessInteger(1)))
    return emitError() << "a buffer needs a tile without a layout, whose sizes "
                          "are powers of two, got "
                       << tile;
  if (slots < 1 || slots > kMaxSlots)
    return emitError() << "a buffer needs 1 to " << kMaxSlots << " slots, got "
                       << slots;
  return success();
}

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

LogicalResult gdn::tilegpu::verifyBuffers(tile::KernelOp kernel, bool placed) {
  if (placed && !kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttr))
    return emitError(kernel.getLoc(), "run tilegpu-plan-shared-memory first");
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
      if (isa<SharedType>(value.getType()) && !getAllocation(value))
        return op->emitOpError(
            "needs buffers that come straight from tilegpu.alloc or .slot");
    auto alloc = dyn_cast<AllocOp>(op);
    if (placed && alloc && !alloc.getOffset())
      return op->emitOpError("has no offset; run tilegpu-plan-shared-memory");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

LogicalResult SlotOp::verify() {
  if (!holds(getType(), getRing().getType().getTile()))
    return emitOpError("must give one tile of the ring, got ") << getType();
  return success();
}

LogicalResult MmaOp::verify() {
  TileType lhs = getLhs().getType();
  SmallVector<int64_t> shape{lhs.getDimSize(1), getType().getDimSize(1)};
  if (getTransposed())
    std::swap(shape[0], shape[1]);
  if (lhs.getDimSize(0) != getType().getDimSize(0) ||
      !holds(getRhs().getType(), TileType::get(shape, lhs.getElementType())))
    return emitOpError("needs operands whose sizes and types make a product");
  return success();
}

static LogicalResult verifySquare(Operation *op, SharedType buffer) {
  TileType tile = buffer.getTile();
  if (tile.getRank() != 2 || tile.getDimSize(0) != tile.getDimSize(1) ||
      !tile.getElementType().isF32())
    return op->emitOpError("needs a square matrix of f32, got ") << tile;
  return success();
}

LogicalResult InvertDiagonalOp::verify() {
  return verifySquare(*this, getBuffer().getType());
}

LogicalResult MergeInverseOp::verify() {
  return verifySquare(*this, getBuffer().getType());
}
