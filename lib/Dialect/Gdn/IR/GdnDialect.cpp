// The gdn dialect and its attributes.

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace gdn;

#include "gdn/Dialect/Gdn/IR/GdnDialect.cpp.inc"
#include "gdn/Dialect/Gdn/IR/GdnEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "gdn/Dialect/Gdn/IR/GdnAttrs.cpp.inc"

void GdnDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "gdn/Dialect/Gdn/IR/GdnAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "gdn/Dialect/Gdn/IR/GdnOps.cpp.inc"
      >();
}

LogicalResult
DeterminismAttr::verify(function_ref<InFlightDiagnostic()> emitError, Mode,
                        std::optional<int64_t> segment) {
  // Every schedule's chunks divide a segment.
  constexpr int64_t kMultiple = 64, kLongest = 1 << 24;
  if (segment && (*segment < kMultiple || *segment > kLongest ||
                  *segment % kMultiple != 0))
    return emitError() << "'segment' must be a multiple of " << kMultiple
                       << " from " << kMultiple << " to " << kLongest
                       << ", got " << *segment;
  return success();
}

LogicalResult ScheduleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   ScheduleKind kind, int64_t chunk,
                                   int64_t slice, int64_t stages) {
  // Chunks divide 64, so that a prefill resumed there keeps its bits.
  if (!llvm::is_contained({16, 32, 64}, chunk))
    return emitError() << "'chunk' must be 16, 32 or 64, got " << chunk;
  if (slice < tile::kSizeMultiple || slice > 4096 ||
      slice % tile::kSizeMultiple != 0)
    return emitError() << "'slice' must be a multiple of 16 up to 4096, got "
                       << slice;
  if (kind != ScheduleKind::Simd && !llvm::isPowerOf2_64(slice))
    return emitError() << "'slice' must be a power of two for '"
                       << stringifyEnum(kind) << "', got " << slice;
  if (stages < 1 || stages > 8)
    return emitError() << "'stages' must be from 1 to 8, got " << stages;
  return success();
}

int64_t gdn::getTileSize(ScheduleKind kind, int64_t size) {
  uint64_t padded = llvm::alignTo(size, tile::kSizeMultiple);
  return int64_t(kind == ScheduleKind::Simd ? padded : llvm::bit_ceil(padded));
}
