// The tilegpu dialect, with its attribute, type and ops.

#include "gdn/Dialect/Tile/IR/LayoutInterface.h"
#include "gdn/Dialect/TileGpu/IR/Layouts.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace gdn::tilegpu;

#include "gdn/Dialect/TileGpu/IR/TileGpuDialect.cpp.inc"
#include "gdn/Dialect/TileGpu/IR/TileGpuInterfaces.cpp.inc"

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
  addTypes<ChannelType, SharedType>();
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

/// The 32 banks span a line of 128 bytes; short rows share one.
static constexpr int64_t kPiece = 16, kLine = 128;

int64_t SharedType::getPanelWidth() const {
  return std::min(getTile().getShape().back() * getElementBytes(), kLine);
}

int64_t SharedType::getByteOffset(int64_t index) const {
  int64_t columns = getTile().getShape().back(), width = getPanelWidth();
  int64_t rows = getTile().getNumElements() / columns;
  int64_t byte = index % columns * getElementBytes();
  int64_t offset =
      (byte / width * rows + index / columns) * width + byte % width;
  int64_t turn = rows == 1 ? 0 : offset / kLine % (width / kPiece);
  // Threads hold two pieces of a row of 32-bit elements, in four rows that are
  // one apart, or two apart for a transpose. Both must cover all the banks.
  if (getElementBytes() == 4 && width == kLine)
    turn = (turn % 4 * 2) ^ (turn / 4 * 3);
  return offset ^ (turn * kPiece);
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

int64_t gdn::tilegpu::getWarps(Operation *op) {
  if (auto role = op->getParentOfType<RoleOp>())
    return role.getWarps();
  return op->getParentOfType<tile::KernelOp>().getWarps();
}

bool gdn::tilegpu::isOnlyStored(Value memory) {
  return llvm::all_of(memory.getUsers(),
                      llvm::IsaPred<tile::StoreOp, BulkStoreOp, memref::DimOp>);
}

LogicalResult gdn::tilegpu::verifyShapes(tile::KernelOp kernel) {
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    for (Type type : op->getResultTypes())
      if (auto tile = dyn_cast<TileType>(type);
          tile && !llvm::all_of(tile.getShape(), llvm::isPowerOf2_64))
        return op->emitOpError("gives ")
               << type << ", but on a GPU a tile's sizes are powers of two; "
               << "pad it, and mask the rest with 'valid'";
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult gdn::tilegpu::verifyBuffers(tile::KernelOp kernel, bool placed) {
  if (placed && !kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttr))
    return emitError(kernel.getLoc(), "run tilegpu-plan-shared-memory first");
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    for (Value value :
         llvm::concat<Value>(op->getOperands(), op->getResults())) {
      if (isa<ChannelType>(value.getType()) &&
          !value.getDefiningOp<ChannelOp>())
        return op->emitOpError(
            "needs channels that come straight from tilegpu.channel");
      if (isa<SharedType>(value.getType()) && !getAllocation(value))
        return op->emitOpError(
            "needs buffers that come straight from tilegpu.alloc or .slot");
    }
    if (placed && isa<AllocOp, ChannelOp>(op) && !op->hasAttr("offset"))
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

int64_t WgmmaOp::getDepth() {
  ArrayRef<int64_t> shape = getRhs().getType().getTile().getShape();
  return getTransposedRhs() ? shape.back() : shape.front();
}

LogicalResult WgmmaOp::verify() {
  Type element = getRhs().getType().getTile().getElementType();
  auto fits = [&](Value operand, int64_t rows, int64_t columns, bool swapped) {
    if (auto tile = dyn_cast<TileType>(operand.getType()))
      return !swapped &&
             tile.dropEncoding() == TileType::get({rows, columns}, element);
    if (swapped)
      std::swap(rows, columns);
    return holds(operand.getType(), TileType::get({rows, columns}, element));
  };
  if (!isa<BFloat16Type, Float16Type>(element) ||
      !fits(getLhs(), getType().getDimSize(0), getDepth(),
            getTransposedLhs()) ||
      !fits(getRhs(), getDepth(), getType().getDimSize(1),
            getTransposedRhs()) ||
      (getAccumulator() && getAccumulator().getType() != getType()))
    return emitOpError("needs operands whose sizes and types make a product");
  return success();
}

void WgmmaWaitOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  // It writes the results, so it is never dead.
  for (OpOperand &operand : getFinishedMutable()) {
    if (isa<SharedType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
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
