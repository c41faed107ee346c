// Single loads and stores of 1 to 16 bytes. They are spelt in PTX because NVRTC
// splits some vector accesses, and branches round those that have a condition.

#pragma once

#include "numeric.cuh"

// TMA and wgmma permute by bits of the address, in periods of 1024 bytes.
extern __shared__ __align__(1024) char gdnSharedMemory[];

namespace gdn {

/// An address in the block's shared memory.
using Shared = unsigned;

GDN_DEVICE Shared getShared(int offset) {
  return Shared(__cvta_generic_to_shared(gdnSharedMemory)) + offset;
}

// Picks the instruction for `Bytes`. `access` is given its type, the registers
// that it moves, the names of the next two operands, and the words `w`.
#define GDN_BY_SIZE(access, constraint, w)                                     \
  if constexpr (Bytes == 16)                                                   \
    access("v4.b32", "{%0, %1, %2, %3}", "%4", "%5", constraint(w[0]),         \
           constraint(w[1]), constraint(w[2]), constraint(w[3]));              \
  else if constexpr (Bytes == 8)                                               \
    access("v2.b32", "{%0, %1}", "%2", "%3", constraint(w[0]),                 \
           constraint(w[1]));                                                  \
  else if constexpr (Bytes == 4)                                               \
    access("b32", "%0", "%1", "%2", constraint(w[0]));                         \
  else if constexpr (Bytes == 2)                                               \
    access("u16", "%0", "%1", "%2", constraint(w[0]));                         \
  else                                                                         \
    access("u8", "%0", "%1", "%2", constraint(w[0]))

#define GDN_IF(condition, instruction)                                         \
  "{ .reg .pred p; setp.ne.b32 p, " condition ", 0; @p " instruction " }"

/// Reads zeros unless `valid`.
template <int Bytes>
GDN_DEVICE void loadGlobalIf(bool valid, void *to, const void *from) {
  unsigned words[(Bytes + 3) / 4] = {};
#define GDN_ACCESS(type, registers, address, condition, ...)                   \
  asm volatile(                                                                \
      GDN_IF(condition, "ld.global." type " " registers ", [" address "];")    \
      : __VA_ARGS__                                                            \
      : "l"(__cvta_generic_to_global(from)), "r"(int(valid)))
  GDN_BY_SIZE(GDN_ACCESS, "+r", words);
#undef GDN_ACCESS
  memcpy(to, words, Bytes);
}

template <int Bytes>
GDN_DEVICE void storeGlobalIf(bool valid, void *to, const void *from) {
  unsigned words[(Bytes + 3) / 4] = {};
  memcpy(words, from, Bytes);
#define GDN_ACCESS(type, registers, address, condition, ...)                   \
  asm volatile(                                                                \
      GDN_IF(condition, "st.global." type " [" address "], " registers ";")    \
      :                                                                        \
      : __VA_ARGS__, "l"(__cvta_generic_to_global(to)), "r"(int(valid)))
  GDN_BY_SIZE(GDN_ACCESS, "r", words);
#undef GDN_ACCESS
}

template <int Bytes>
GDN_DEVICE void loadShared(void *to, Shared from) {
  unsigned words[(Bytes + 3) / 4];
#define GDN_ACCESS(type, registers, address, condition, ...)                   \
  asm volatile("ld.shared." type " " registers ", [" address "];"              \
               : __VA_ARGS__                                                   \
               : "r"(from))
  GDN_BY_SIZE(GDN_ACCESS, "=r", words);
#undef GDN_ACCESS
  memcpy(to, words, Bytes);
}

template <int Bytes>
GDN_DEVICE void storeShared(Shared to, const void *from) {
  unsigned words[(Bytes + 3) / 4] = {};
  memcpy(words, from, Bytes);
#define GDN_ACCESS(type, registers, address, condition, ...)                   \
  asm volatile("st.shared." type " [" address "], " registers ";"              \
               :                                                               \
               : __VA_ARGS__, "r"(to))
  GDN_BY_SIZE(GDN_ACCESS, "r", words);
#undef GDN_ACCESS
}

/// Starts a copy, which reads nothing and writes zeros unless `valid`.
template <int Bytes>
GDN_DEVICE void copyPieceAsync(bool valid, Shared to, const void *from) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16, "no such cp.async");
  auto source = __cvta_generic_to_global(from);
  int bytes = valid * Bytes;
  // Only whole 16 bytes may pass by the L1 cache.
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(source), "r"(bytes));
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :
                 : "r"(to), "l"(source), "n"(Bytes), "r"(bytes));
}

#undef GDN_IF
#undef GDN_BY_SIZE

} // namespace gdn
