// The tile dialect, and the attributes that it puts on arguments and results.

#include "gdn/Dialect/Tile/IR/IdleSpans.h"
#include "gdn/Dialect/Tile/IR/Tile.h"

#include <numeric>

using namespace mlir;
using namespace gdn::tile;

#include "gdn/Dialect/Tile/IR/TileDialect.cpp.inc"
#include "gdn/Dialect/Tile/IR/TileEnums.cpp.inc"
#include "gdn/Dialect/Tile/IR/TileInterfaces.cpp.inc"

void TileDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "gdn/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                            Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

static LogicalResult verifyName(Operation *op, Attribute value) {
  auto name = dyn_cast<StringAttr>(value);
  if (!name || name.empty())
    return op->emitOpError("needs a string that is not empty for '")
           << kNameAttr << "', got " << value;
  return success();
}

static LogicalResult verifyIdleSpans(Operation *op, unsigned position,
                                     NamedAttribute attribute) {
  auto kernel = dyn_cast<KernelOp>(op);
  Type type = kernel ? kernel.getArgumentTypes()[position] : Type();
  Builder builder(op->getContext());
  if (attribute.getName() == kBlocksAttr) {
    if (type == builder.getIndexType() && isa<UnitAttr>(attribute.getValue()) &&
        findArgument(kernel, kIdleAttr))
      return success();
    return op->emitOpError("takes '")
           << kBlocksAttr
           << "' with no value, on an index of a kernel that has '" << kIdleAttr
           << "'";
  }
  auto size = dyn_cast<IntegerAttr>(attribute.getValue());
  if (type == MemRefType::get(kIdleFields, builder.getI64Type()) && size &&
      size.getType().isSignlessInteger(64) && size.getInt() >= 0)
    return success();
  return op->emitOpError("takes '")
         << kIdleAttr << "' with a size of 0 or more, on a kernel's memref<"
         << kIdleFields << "xi64>";
}

LogicalResult TileDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                    unsigned position,
                                                    NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (name == kNameAttr)
    return verifyName(op, attribute.getValue());
  if (name == kIdleAttr || name == kBlocksAttr)
    return verifyIdleSpans(op, position, attribute);
  if (name == kStridedAttr || name == kInPlaceAttr || name == kOwnLengthAttr) {
    // A flag is set by being there, so `= false` would set it.
    if (isa<UnitAttr>(attribute.getValue()))
      return success();
    return op->emitOpError("takes no value for '")
           << name << "', got " << attribute.getValue();
  }
  if (name != kAlignmentAttr)
    return op->emitOpError("has the unknown argument attribute '")
           << name << "'";
  auto bytes = dyn_cast<IntegerAttr>(attribute.getValue());
  if (!bytes || !bytes.getType().isSignlessInteger(64) ||
      bytes.getValue().isNegative() || !bytes.getValue().isPowerOf2())
    return op->emitOpError("needs a power of two for '")
           << name << "', got " << attribute.getValue();
  return success();
}

LogicalResult
TileDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                         NamedAttribute attribute) {
  if (attribute.getName() == kNameAttr)
    return verifyName(op, attribute.getValue());
  return op->emitOpError("has the unknown result attribute '")
         << attribute.getName().getValue() << "'";
}

std::string gdn::tile::getArgumentName(func::FuncOp function, unsigned index) {
  auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttr);
  return name ? name.str() : "arg" + std::to_string(index);
}

std::string gdn::tile::getResultName(func::FuncOp function, unsigned index) {
  auto name = function.getResultAttrOfType<StringAttr>(index, kNameAttr);
  return name ? name.str() : "result" + std::to_string(index);
}

int64_t gdn::tile::getNaturalAlignment(ShapedType type) {
  int64_t bytes = type.getElementTypeBitWidth() / 8;
  // Bytes are records, whose fields may be of any type.
  if (bytes == 1)
    return kMaxAlignment;
  if (type.getRank() == 0 || ShapedType::isDynamic(type.getShape().back()))
    return bytes;
  return std::gcd(kMaxAlignment,
                  bytes * (type.getShape().back() % kMaxAlignment));
}

int64_t gdn::tile::getAlignment(Value memory) {
  auto argument = cast<BlockArgument>(memory);
  auto kernel = cast<KernelOp>(argument.getOwner()->getParentOp());
  if (auto bytes = kernel.getArgAttrOfType<IntegerAttr>(argument.getArgNumber(),
                                                        kAlignmentAttr))
    return bytes.getInt();
  return cast<MemRefType>(memory.getType()).getElementTypeBitWidth() / 8;
}

bool gdn::tile::isWritten(Value memory) {
  return llvm::any_of(memory.getUsers(), [&](Operation *user) {
    return hasEffect<MemoryEffects::Write>(user, memory);
  });
}
