// What the builders need to know of each family of schedules.

#ifndef GDN_CONVERSION_GDNTOTILE_BUILDER_FAMILY_H
#define GDN_CONVERSION_GDNTOTILE_BUILDER_FAMILY_H

#include "gdn/Dialect/Gdn/IR/Gdn.h"

namespace gdn::build {

struct Family {
  /// A program is a block of warps, with few registers. If not, it is a thread
  /// that multiplies in f32, and wants a state as the right operand.
  bool hasWarps;
  /// The warps of a walk take roles, and their block fills a processor.
  bool hasRoles;
  /// `nondet` cuts a call into about so many programs. Summaries more than
  /// double the work, so only idle processors should do them.
  int64_t programs;
  /// The columns that a program adds up: a few vectors, or 16 bytes a thread.
  int64_t sumColumns;
  /// The tokens between atomic adds, which a CPU does one element at a time.
  int64_t atomicTokens;
};

inline Family getFamily(ScheduleAttr schedule) {
  switch (schedule.getKind()) {
  case ScheduleKind::Simd:
    return {false, false, 8, 128, 2048};
  case ScheduleKind::Mma:
    return {true, false, 256, 64, 256};
  case ScheduleKind::Wgmma:
    return {true, true, 256, 64, 256};
  }
}

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_BUILDER_FAMILY_H
