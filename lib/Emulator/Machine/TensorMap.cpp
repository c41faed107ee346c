//===- TensorMap.cpp - Checks and encodes a tensor map --------------------===//

#include "Machine/TensorMap.h"

#include <cstring>

namespace gdn::emu {

static Error refuse(const Twine &reason) {
  return makeFault(FaultKind::InvalidDescriptor, reason);
}

static Error checkRange(const Twine &what, int64_t value, int64_t least,
                        int64_t most) {
  if (value >= least && value <= most)
    return Error::success();
  return refuse(what + " is " + Twine(value) + ", which is not between " +
                Twine(least) + " and " + Twine(most));
}

static Error checkMultiple(const Twine &what, uint64_t value, uint64_t unit) {
  if (value % unit == 0)
    return Error::success();
  return refuse(what + " is " + Twine(value) + ", which is not a multiple of " +
                Twine(unit));
}

/// The types up to bf16. Later ones round or pack their elements.
static constexpr std::array<uint32_t, 10> bytesOfType = {1, 2, 4, 4, 8,
                                                         8, 2, 4, 8, 2};

static Error checkModes(const TensorMapArguments &in) {
  constexpr int firstFloatType = 6, lastSwizzle = 3;
  struct Mode {
    const char *name;
    int value, lastImplemented, last;
  };
  if (in.fill == 1 && in.type < firstFloatType)
    return refuse("only a float type can be filled with NaN");
  for (Mode mode : {Mode{"the data type", in.type, bytesOfType.size() - 1, 15},
                    Mode{"the interleave", in.interleave, 0, 2},
                    Mode{"the swizzle", in.swizzle, lastSwizzle, 6},
                    Mode{"the L2 promotion", in.promotion, 3, 3},
                    Mode{"the fill", in.fill, 0, 1}}) {
    if (Error error = checkRange(mode.name, mode.value, 0, mode.last))
      return error;
    if (mode.value > mode.lastImplemented)
      return makeFault(FaultKind::Unsupported,
                       "the emulator does not implement " + Twine(mode.name) +
                           " " + Twine(mode.value) + " of a tensor map");
  }
  return checkRange("the rank", in.rank, 1, TensorMap::maxRank);
}

static Error checkDimension(const TensorMapArguments &in, unsigned i) {
  std::string of = " of dimension " + std::to_string(i);
  if (Error error = checkRange("the size" + of, int64_t(in.sizes[i]), 1,
                               int64_t(1) << 32))
    return error;
  if (Error error = checkRange("the box" + of, in.box[i], 1, 256))
    return error;
  if (Error error =
          checkRange("the element stride" + of, in.elementStrides[i], 1, 8))
    return error;
  if (i == 0)
    return checkMultiple("the box's width in bytes",
                         uint64_t(in.box[0]) * bytesOfType[in.type], 16);
  if (Error error = checkRange("the stride" + of, int64_t(in.strides[i - 1]), 0,
                               (int64_t(1) << 40) - 1))
    return error;
  return checkMultiple("the stride" + of, in.strides[i - 1], 16);
}

Error encodeTensorMap(const Device &device, const TensorMapArguments &in,
                      void *result) {
  if (device.computeCapability < 90)
    return refuse(device.target + " has no tensor maps");
  if (Error error = checkModes(in))
    return error;
  if (!result || !in.sizes || !in.box || !in.elementStrides ||
      (!in.strides && in.rank > 1))
    return refuse("the map or one of the arrays is null");
  auto address = reinterpret_cast<uintptr_t>(in.address);
  if (Error error = checkMultiple("the map's address",
                                  reinterpret_cast<uintptr_t>(result),
                                  TensorMap::alignment))
    return error;
  if (Error error = checkMultiple("the tensor's address", address, 16))
    return error;

  TensorMap map = {.address = address,
                   .tag = TensorMap::validTag,
                   .rank = in.rank,
                   .elementBytes = bytesOfType[in.type],
                   .swizzleBytes = 16U << in.swizzle};
  map.sizes.fill(1);
  map.counts.fill(1);
  for (unsigned i = 0; i < in.rank; ++i) {
    if (Error error = checkDimension(in, i))
      return error;
    map.sizes[i] = in.sizes[i];
    map.strides[i] = i == 0 ? map.elementBytes : in.strides[i - 1];
    map.steps[i] = i == 0 ? 1 : in.elementStrides[i];
    map.counts[i] = (in.box[i] + map.steps[i] - 1) / map.steps[i];
  }

  uint32_t width = in.box[0] * map.elementBytes;
  if (in.swizzle != 0 && width > map.swizzleBytes)
    return refuse("the box is " + Twine(width) +
                  " bytes wide but its swizzle spans " +
                  Twine(map.swizzleBytes));
  // The manual does not say how such rows lie in shared memory.
  if (width < map.swizzleBytes)
    return makeFault(FaultKind::Unsupported,
                     "the emulator does not implement a box that is narrower "
                     "than its swizzle");
  std::memcpy(result, &map, sizeof(map));
  return Error::success();
}

} // namespace gdn::emu
