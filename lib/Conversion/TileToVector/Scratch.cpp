#include "Scratch.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace gdn;

Type cpu::getRegisterType(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isBF16() || element.isF16())
    return IntegerType::get(type.getContext(), 16);
  return element;
}

MemRefType cpu::getBufferType(Type tile) {
  Type element = getRegisterType(tile);
  if (element.isInteger(1))
    element = IntegerType::get(tile.getContext(), 8);
  SmallVector<int64_t> shape(cast<ShapedType>(tile).getShape());
  // Dots walk down columns. If rows were a multiple of four cache lines apart,
  // a column would crowd into a quarter of the cache's sets or fewer.
  int64_t line = kCacheLine * 8 / element.getIntOrFloatBitWidth();
  if (shape.size() == 2 && shape[1] % (4 * line) == 0)
    shape[1] += line;
  return MemRefType::get(shape, element);
}

int64_t cpu::getBufferBytes(Type tile) {
  MemRefType buffer = getBufferType(tile);
  int64_t bytes = buffer.getNumElements() * buffer.getElementTypeBitWidth() / 8;
  return llvm::divideCeilSigned(bytes, kCacheLine) * kCacheLine;
}
