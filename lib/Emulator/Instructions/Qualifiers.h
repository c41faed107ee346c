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

inline unsigned takeVectorLength(Decoder &d) {
  std::optional<unsigned> choice = d.takeOneOf({"v2", "v4", "v8"});
  return choice ? 2U << *choice : 1;
}

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_INSTRUCTIONS_QUALIFIERS_H
