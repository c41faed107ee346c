#include "TensorMaps.h"

#include <array>
#include <bit>

namespace gdn::cuda {

static constexpr size_t kMaxRank = 5;
/// In bytes.
static constexpr int64_t kElementBytes = 2, kStrideUnit = 16,
                         kStrideLimit = int64_t(1) << 40;

static TensorMapSwizzle getSwizzle(int64_t rowBytes) {
  if (rowBytes == 32)
    return TensorMapSwizzle::Bytes32;
  return rowBytes == 64 ? TensorMapSwizzle::Bytes64
                        : TensorMapSwizzle::Bytes128;
}

TensorMapOutcome encodeTensorMap(const LaunchTable &table,
                                 const TensorMapInfo &info,
                                 llvm::ArrayRef<int64_t> slots,
                                 TensorMap &map) {
  auto get = [&](TensorMapInfo::Number number) {
    return number.isSlot ? slots[number.value] : number.value;
  };
  std::array<uint64_t, kMaxRank> sizes = {}, strides = {};
  std::array<uint32_t, kMaxRank> box = {}, steps = {};
  for (auto [dim, dimension] : llvm::enumerate(info.dimensions)) {
    int64_t size = get(dimension.size), stride = get(dimension.stride);
    // The stride of a lone position may be anything, and is never used.
    if (size == 1)
      stride = kStrideUnit / kElementBytes;
    // Coordinates are 32-bit and signed.
    if (size < dimension.box || size > INT32_MAX || stride <= 0 ||
        stride >= kStrideLimit / kElementBytes)
      return &TensorMapCounters::unsuited;
    sizes[dim] = size;
    strides[dim] = stride * kElementBytes;
    box[dim] = dimension.box;
    steps[dim] = 1;
  }
  bool isEncoded =
      table.encodeTensorMap &&
      table.encodeTensorMap(
          &map, TensorMapType::U16, info.dimensions.size(),
          std::bit_cast<void *>(slots[info.addressSlot]), sizes.data(),
          &strides[1], box.data(), steps.data(), TensorMapInterleave::None,
          getSwizzle(box[0] * kElementBytes), TensorMapPromotion::Bytes128,
          TensorMapFill::Zero) == Status::Success;
  return isEncoded ? &TensorMapCounters::encoded : &TensorMapCounters::refused;
}

} // namespace gdn::cuda
