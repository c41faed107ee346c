#include "gdn/Dialect/Gdn/IR/SlotLayout.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace gdn;

/// Raise it with any change to the fields or to what they mean.
static constexpr int kSlotFormat = 2;
/// A line of a GPU's caches.
static constexpr int64_t kFieldAlignment = 128;

SlotLayout::SlotLayout(ExtendDeltaRuleOp op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  int64_t heads = op.getValueHeads(), slice = schedule.getSlice();
  int64_t slices = llvm::divideCeilSigned(op.getValueSize(), slice);
  int64_t keySize = getTileSize(schedule.getKind(), op.getKeySize());
  int64_t rows = schedule.getChunk() + op.getRollback();
  isTransposed = schedule.getKind() == ScheduleKind::Simd;
  Type input = op.getK().getType().getElementType();

  Builder builder(op);
  Type f32 = builder.getF32Type();
  headers = add({heads, slices, Entries}, builder.getI32Type());
  states = isTransposed ? add({heads, keySize, slices * slice}, f32)
                        : add({heads, slices * slice, keySize}, f32);
  keys = add({heads, slices, rows, keySize}, input);
  surprises =
      schedule.getKind() == ScheduleKind::Simd || input.isF32()
          ? add({heads, slices, rows, slice}, f32)
          : add({heads, slices, rows, 2 * slice}, builder.getBF16Type());
  gates = op.hasChannelGates() ? add({heads, slices, rows, keySize}, f32)
                               : add({heads, slices, rows}, f32);
  betas = add({heads, slices, rows}, f32);

  std::string meaning = llvm::formatv(
      "{} {} {} {} {} {} {} {} {} {} {} {} {}", GDN_VERSION, kSlotFormat,
      stringifyEnum(schedule.getKind()), schedule.getChunk(), slice, input,
      op.getKeyHeads(), heads, op.getKeySize(), op.getValueSize(), rows,
      op.getQkL2norm(), op.hasChannelGates());
  // No memory that was cleared, to zeros or to ones, passes for a slot.
  stamp = int32_t(llvm::xxh3_64bits(meaning) % INT32_MAX + 1);
}

SlotLayout::Field SlotLayout::add(ArrayRef<int64_t> shape, Type element) {
  Field field{bytes, llvm::to_vector<4>(shape), element};
  int64_t size = llvm::product_of(shape) * element.getIntOrFloatBitWidth() / 8;
  bytes += llvm::divideCeilSigned(size, kFieldAlignment) * kFieldAlignment;
  return field;
}
