// Checks the entries of boundaries, slots, positions and spans.

#include "gdn/Runtime/Call.h"

using namespace gdn;
using namespace gdn::plan;

namespace {
/// A plan::Contents, with numbers for its values.
struct Entries {
  int64_t get(int64_t entry, int64_t column = 0) const {
    return input.readInteger(offset + entry * stride + column * columnStride);
  }

  Operand input;
  int64_t offset, count, stride, limit, columnStride;
};
} // namespace

static llvm::Error checkBoundaries(const Entries &entries) {
  const Operand &input = entries.input;
  if (entries.count == 0)
    return input.refuse("must start at 0, but is empty");
  int64_t previous = entries.get(0);
  if (previous != 0)
    return input.refuse("must start at 0, but starts at {0}", previous);
  for (int64_t entry = 1; entry < entries.count; ++entry) {
    int64_t current = entries.get(entry);
    if (current < previous)
      return input.refuse("must never decrease, but entry {0} is {1} after {2}",
                          entry, current, previous);
    previous = current;
  }
  if (previous > entries.limit)
    return input.refuse("ends at {0}, but there are only {1} tokens", previous,
                        entries.limit);
  return llvm::Error::success();
}

static llvm::Error checkSlots(const Entries &entries) {
  // Each slot with its entry. A batch of usual size stays on the stack.
  llvm::SmallVector<std::pair<int64_t, int64_t>, 512> taken;
  for (int64_t entry = 0; entry < entries.count; ++entry) {
    int64_t slot = entries.get(entry);
    if (slot < -1 || slot >= entries.limit)
      return entries.input.refuse(
          "must hold -1 for padding or one of the pool's {0} slots, but entry "
          "{1} is {2}",
          entries.limit, entry, slot);
    if (slot != -1)
      taken.emplace_back(slot, entry);
  }
  std::ranges::sort(taken);
  auto *twice = std::ranges::adjacent_find(taken, {},
                                           &std::pair<int64_t, int64_t>::first);
  if (twice == taken.end())
    return llvm::Error::success();
  return entries.input.refuse(
      "must give each sequence a slot of its own, but entries {0} and {1} are "
      "both {2}",
      twice[0].second, twice[1].second, twice->first);
}

static llvm::Error checkNonnegative(const Entries &entries) {
  for (int64_t entry = 0; entry < entries.count; ++entry)
    if (int64_t value = entries.get(entry); value < 0)
      return entries.input.refuse("cannot be negative, but entry {0} is {1}",
                                  entry, value);
  return llvm::Error::success();
}

static llvm::Error checkSpans(const Entries &entries) {
  const Operand &input = entries.input;
  int64_t previous = 0;
  for (int64_t entry = 0; entry < entries.count; ++entry) {
    for (int64_t column : {0, 1}) {
      int64_t current = entries.get(entry, column);
      if (current < 0)
        return input.refuse("cannot be negative, but entry [{0}, {1}] is {2}",
                            entry, column, current);
      if (current < previous)
        return input.refuse(
            "must never decrease, but entry [{0}, {1}] is {2} after {3}", entry,
            column, current, previous);
      previous = current;
    }
  }
  if (previous > entries.limit)
    return input.refuse("ends at {0}, but there are only {1} tokens", previous,
                        entries.limit);
  return llvm::Error::success();
}

static llvm::Error checkReach(const Entries &positions, const Entries &slots,
                              const Operand &records, int32_t stamp) {
  struct Header {
    int32_t stamp;
    uint32_t least, most;
  };
  for (int64_t entry = 0; entry < std::min(positions.count, slots.count);
       ++entry) {
    int64_t slot = slots.get(entry), position = positions.get(entry);
    if (slot < 0 || slot >= records.getShape()[0] || position == 0)
      continue;
    Header header{~stamp};
    if (records.getShape()[1] >= int64_t(sizeof(Header)))
      header = records.readAt<Header>(slot * records.getStride(0));
    if (position < 0)
      return positions.input.refuse("cannot be negative, but entry {0} is {1}",
                                    entry, position);
    if (position > INT32_MAX)
      return positions.input.refuse("must be below 2^31, but entry {0} is {1}",
                                    entry, position);
    if (header.stamp != stamp)
      return records.refuse(
          "has no sequence in slot {0} that entry {1} could go on with at "
          "position {2}: start at 0, and keep to one version, device, "
          "schedule, "
          "set of types and sizes, 'max_rollback' and 'qk_l2norm'",
          slot, entry, position);
    if (position < header.least || position > header.most)
      return positions.input.refuse(
          "has {0} in entry {1}, but slot {2} reaches only the positions from "
          "{3} to {4}, and 0",
          position, entry, slot, header.least, header.most);
  }
  return llvm::Error::success();
}

llvm::Error Call::checkContents() const {
  static constexpr std::array kChecks = {checkBoundaries, checkSlots,
                                         checkNonnegative, checkSpans};
  auto getEntries = [&](const Contents &check) {
    return Entries{getInput(check.input), values[check.offset],
                   values[check.count],   values[check.stride],
                   values[check.limit],   values[check.columnStride]};
  };
  for (const Contents &check : plan.contents)
    if (Entries entries = getEntries(check); entries.input.isReadable())
      if (llvm::Error error = kChecks[llvm::to_underlying(check.rule)](entries))
        return error;
  for (const Reach &check : plan.reaches) {
    Entries positions = getEntries(check.positions);
    Entries slots = getEntries(check.slots);
    Operand records = getInput(check.records);
    if (positions.input.isReadable() && slots.input.isReadable() &&
        records.isReadable())
      if (llvm::Error error =
              checkReach(positions, slots, records, check.stamp))
        return error;
  }
  return llvm::Error::success();
}
