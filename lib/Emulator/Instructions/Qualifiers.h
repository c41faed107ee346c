//===- Qualifiers.h - Modifiers that memory instructions share ------------===//

#ifndef GDN_LIB_EMULATOR_INSTRUCTIONS_QUALIFIERS_H
#define GDN_LIB_EMULATOR_INSTRUCTIONS_QUALIFIERS_H

#include "Decode/Decoder.h"

namespace gdn::emu {

/// Takes the memory order and scope, and says whether the access is strong. The
/// emulator is sequentially consistent, which satisfies every order.
inline bool takeOrdering(Decoder &d) {
  d.take("weak");
  d.takeOneOf({"cta", "cluster", "gpu", "sys"});
  return d
      .takeOneOf({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"})
      .has_value();
}

/// Drops cache hints, and says whether the last operand is a cache policy.
inline bool dropCacheHints(Decoder &d) {
  bool hasPolicy = d.take("L2::cache_hint");
  if (hasPolicy)
    d.use(d.getNumOperands() - 1, types::b64);
  d.dropHints({"L1", "L2", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  return hasPolicy;
}

/// Takes a shared space, and says whether there was one. A block is a cluster
/// of its own, so `.shared::cluster` is the block's memory.
inline bool takeSharedSpace(Decoder &d) {
  return d.takeOneOf({"shared", "shared::cta", "shared::cluster"}).has_value();
}

/// The address in operand `index` as a value of 32 bits in the shared space. A
/// generic address that points elsewhere gives one beyond all shared memory.
inline Slot useSharedAddress(Decoder &d, unsigned index, bool isShared = true) {
  MemoryOperand memory =
      d.useAddress(index, isShared ? Space::Shared : Space::Generic, 1);
  Slot offset = d.getConstant(int64_t(memory.offset));
  if (memory.space == Space::Shared)
    return d.apply([](uint32_t a, uint32_t b) { return a + b; }, memory.base,
                   offset);
  return d.apply(
      [](uint64_t a, uint64_t b) {
        return getSpaceOf(a + b) == Space::Shared ? uint32_t(a + b) : ~1023U;
      },
      memory.base, offset);
}

inline unsigned takeVectorLength(Decoder &d) {
  std::optional<unsigned> choice = d.takeOneOf({"v2", "v4", "v8"});
  return choice ? 2U << *choice : 1;
}

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_INSTRUCTIONS_QUALIFIERS_H
