//===- Lanewise.h - Turns a scalar function into a step -------------------===//

#ifndef GDN_LIB_EMULATOR_DECODE_LANEWISE_H
#define GDN_LIB_EMULATOR_DECODE_LANEWISE_H

#include "Machine/Warp.h"

namespace gdn::emu {

/// The unsigned integer as wide as the register that holds a `T`.
template <typename T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
[[gnu::always_inline]] inline T getLane(const Lanes *source, unsigned lane) {
  if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(source[0][lane] | uint64_t(source[1][lane]) << 32);
  else if constexpr (sizeof(T) == 4)
    return std::bit_cast<T>(source[0][lane]);
  else
    return T(source[0][lane]);
}

template <typename T>
[[gnu::always_inline]] inline void setLane(Lanes *result, unsigned lane,
                                           T value) {
  if constexpr (std::is_same_v<T, bool>) {
    result[0][lane] = toPredicate(value);
  } else if constexpr (sizeof(T) < 4) {
    result[0][lane] = uint32_t(int32_t(value));
  } else {
    auto bits = std::bit_cast<Word<T>>(value);
    result[0][lane] = uint32_t(bits);
    if constexpr (sizeof(T) == 8)
      result[1][lane] = uint32_t(bits >> 32);
  }
}

/// `run` applies the call operator of a lambda without captures to each lane.
/// Its parameter and result types say how slots are read and written. It is
/// applied to inactive lanes too, so that the loop vectorises, and therefore
/// must be defined for every input.
template <auto CallOperator>
struct Lanewise;

template <typename Lambda, typename Result, typename... Args,
          Result (Lambda::*CallOperator)(Args...) const>
struct Lanewise<CallOperator> {
  static constexpr unsigned numArguments = sizeof...(Args);
  static constexpr unsigned numResultSlots = sizeof(Result) == 8 ? 2 : 1;

  static Error run(Warp &warp, const Step &step, LaneMask lanes) {
    compute(warp, step.slots.data(), lanes, std::index_sequence_for<Args...>());
    return Error::success();
  }

private:
  template <size_t... Index>
  static void compute(Warp &warp, const Slot *slots, LaneMask lanes,
                      std::index_sequence<Index...>) {
    const Lanes *sources[] = {&warp[slots[Index + 1]]...};
    Lanes result[numResultSlots];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      setLane(result, lane,
              (Lambda().*CallOperator)(getLane<Args>(sources[Index], lane)...));
    for (unsigned i = 0; i < numResultSlots; ++i)
      warp.write(slots[0] + i, result[i], lanes);
  }
};

} // namespace gdn::emu

/// Marks a hot function to be compiled for AVX2 and FMA as well. Both versions
/// give the same bits.
#if defined(__x86_64__) && defined(__GLIBC__)
#define GDN_EMULATOR_HOT [[gnu::target_clones("arch=x86-64-v3", "default")]]
#else
#define GDN_EMULATOR_HOT
#endif

#endif // GDN_LIB_EMULATOR_DECODE_LANEWISE_H
