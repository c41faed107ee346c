//===- TensorMap.h - What the 128 bytes of a tensor map hold --------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_TENSORMAP_H
#define GDN_LIB_EMULATOR_MACHINE_TENSORMAP_H

#include "Faults.h"

namespace gdn::emu {

/// The driver's encoding is not documented, so this one is the emulator's own.
/// Dimensions beyond the rank have one element.
struct TensorMap {
  static constexpr unsigned maxRank = 5, alignment = 64;
  /// Tells a map from other bytes.
  static constexpr uint32_t validTag = 0x70614d54;

  uint64_t address;
  std::array<uint64_t, maxRank> sizes;
  /// In bytes.
  std::array<uint64_t, maxRank> strides;
  /// How many elements a copy moves, and how far apart they are.
  std::array<uint16_t, maxRank> counts, steps;
  uint32_t tag;
  uint32_t rank, elementBytes;
  /// 16 if there is no swizzle.
  uint32_t swizzleBytes;
  uint32_t unused;
};
static_assert(sizeof(TensorMap) == 128);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_TENSORMAP_H
