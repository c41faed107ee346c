//===- Lanes.h - Sets of lanes and values across a warp -------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_LANES_H
#define GDN_LIB_EMULATOR_MACHINE_LANES_H

#include <array>
#include <bit>
#include <cstdint>

namespace gdn::emu {

inline constexpr unsigned warpSize = 32;
inline constexpr unsigned maxWarpsPerBlock = 32;

/// Bit `i` stands for lane `i`.
using LaneMask = uint32_t;
inline constexpr LaneMask allLanes = ~LaneMask(0);

constexpr LaneMask getLaneBit(unsigned lane) { return LaneMask(1) << lane; }
constexpr unsigned getFirstLane(LaneMask lanes) {
  return std::countr_zero(lanes);
}

/// The lanes of a mask in rising order: `for (unsigned lane : EachLane(mask))`.
class EachLane {
public:
  explicit EachLane(LaneMask lanes) : lanes(lanes) {}

  EachLane begin() const { return *this; }
  static EachLane end() { return EachLane(0); }
  unsigned operator*() const { return getFirstLane(lanes); }
  void operator++() { lanes &= lanes - 1; }
  bool operator==(const EachLane &) const = default;

private:
  LaneMask lanes;
};

/// One 32-bit word for each lane.
struct alignas(64) Lanes : std::array<uint32_t, warpSize> {};

/// What undefined registers hold: a NaN as f32, and a wild offset.
inline constexpr uint32_t poisonWord = 0x7fffdead;

/// Loops over this table vectorise where a shift by the lane would not.
inline constexpr Lanes laneBits = [] {
  Lanes bits = {};
  for (unsigned lane = 0; lane < warpSize; ++lane)
    bits[lane] = getLaneBit(lane);
  return bits;
}();

/// The lanes in which a predicate holds.
inline LaneMask toMask(const Lanes &predicate) {
  LaneMask mask = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    mask |= predicate[lane] & laneBits[lane];
  return mask;
}

constexpr uint32_t toPredicate(bool value) { return value ? ~0U : 0U; }

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_LANES_H
