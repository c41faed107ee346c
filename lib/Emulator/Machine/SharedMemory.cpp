//===- SharedMemory.cpp - A block's shared memory and its history ---------===//

#include "Machine/SharedMemory.h"

#include <cstring>

namespace gdn::emu {
namespace {

/// An access, or equal accesses by several lanes of a warp in one epoch. All
/// zeros means none.
struct Record {
  static Record of(const Accessor &accessor, bool isStrong, bool isWrite) {
    bool isCollective = accessor.lane == Accessor::wholeWarp;
    return {accessor.clock.getEpoch(),
            accessor.line,
            isCollective ? allLanes : getLaneBit(accessor.lane),
            uint8_t(accessor.clock.getWarp()),
            isCollective,
            isStrong,
            isWrite};
  }

  bool exists() const { return lanes != 0; }

  /// The lanes whose access `accessor` is not ordered after.
  LaneMask getUnorderedLanes(const Accessor &accessor) const {
    if (!exists() || accessor.clock.followsWarp(warp, epoch))
      return 0;
    if (warp != accessor.clock.getWarp() || isCollective ||
        accessor.lane == Accessor::wholeWarp)
      return lanes;
    LaneMask unordered = 0;
    for (unsigned other : EachLane(lanes & ~getLaneBit(accessor.lane)))
      if (!accessor.clock.followsLane(accessor.lane, other, epoch))
        unordered |= getLaneBit(other);
    return unordered;
  }

  /// Adds `other` if it comes from the same warp and epoch.
  bool absorb(const Record &other) {
    if (warp != other.warp || epoch != other.epoch)
      return false;
    lanes |= other.lanes;
    isCollective |= other.isCollective;
    isStrong &= other.isStrong;
    return true;
  }

  Epoch epoch;
  unsigned line;
  LaneMask lanes;
  uint8_t warp;
  bool isCollective, isStrong, isWrite;
};

} // namespace

struct SharedMemory::Cell {
  Error check(const Access &access, const Accessor &accessor, bool keepsValue);
  void addUse(const Record &use, const Accessor &accessor);
  void addWrite(const Record &next, const Accessor &accessor);

  Record write;
  /// Accesses since `write` that a new value must wait for: reads, and writes
  /// that are allowed to overlap it. Two unordered ones from different warps
  /// conflict with every writer until the next block-wide barrier, so keeping
  /// more would matter only under barriers among some of the warps.
  std::array<Record, 2> uses;
  /// Other warps that stored the same value, and so may read it back.
  uint32_t coWriters;
  uint32_t numPendingWrites;
  unsigned pendingLine;
};

static Error makeSharedFault(FaultKind kind, const Access &access,
                             const Twine &reason) {
  return makeFault(kind, access.describe() + " at shared address " +
                             Twine(access.address) + ", " + reason);
}

static Error makeRace(const Access &access, const Record &earlier,
                      LaneMask lanes) {
  std::string who = "warp " + std::to_string(earlier.warp);
  if (!earlier.isCollective)
    who = "lane " + std::to_string(getFirstLane(lanes)) + " of " + who;
  return makeSharedFault(FaultKind::SharedRace, access,
                         "a race: no barrier separates it from the " +
                             Twine(earlier.isWrite ? "write" : "read") +
                             " by " + who + " at PTX line " +
                             Twine(earlier.line));
}

void SharedMemory::Cell::addUse(const Record &use, const Accessor &accessor) {
  for (Record &old : uses) {
    if (old.exists() && old.warp == use.warp) {
      if (!old.absorb(use))
        old = use;
      return;
    }
  }
  for (Record &old : uses) {
    if (!old.getUnorderedLanes(accessor)) {
      old = use;
      return;
    }
  }
}

void SharedMemory::Cell::addWrite(const Record &next,
                                  const Accessor &accessor) {
  if (!write.getUnorderedLanes(accessor)) {
    // Only strong uses can still be unordered, and a plain access must find
    // them.
    for (Record &use : uses)
      if (!use.getUnorderedLanes(accessor))
        use = {};
    write = next;
    coWriters = 0;
  } else if (!write.absorb(next)) {
    addUse(next, accessor);
    if (!next.isStrong)
      coWriters |= 1U << next.warp;
  }
}

Error SharedMemory::Cell::check(const Access &access, const Accessor &accessor,
                                bool keepsValue) {
  bool isAsync = access.kind == AccessKind::AsyncWrite;
  if (numPendingWrites != 0 && !(isAsync && keepsValue))
    return makeSharedFault(FaultKind::MissingWait, access,
                           "but the asynchronous copy to there at PTX line " +
                               Twine(pendingLine) + " has not been waited for");
  if (access.reads() && !write.exists())
    return makeSharedFault(FaultKind::Uninitialized, access,
                           "which is uninitialised: nothing writes it, or no "
                           "barrier orders the write first");

  auto getConflicts = [&](const Record &record) -> LaneMask {
    return access.isStrong && record.isStrong
               ? 0
               : record.getUnorderedLanes(accessor);
  };
  LaneMask writers = getConflicts(write);
  if (!access.writes()) {
    // Plain writers all stored one value, so following any of them is enough.
    bool followsAWriter = (writers != write.lanes && !write.isStrong) ||
                          (coWriters >> accessor.clock.getWarp() & 1);
    if (writers && !followsAWriter)
      return makeRace(access, write, writers);
    for (const Record &use : uses)
      if (use.isWrite && use.isStrong && getConflicts(use))
        return makeRace(access, use, getConflicts(use));
    addUse(Record::of(accessor, access.isStrong, /*isWrite=*/false), accessor);
    return Error::success();
  }

  if (!(writers && keepsValue)) {
    if (writers)
      return makeRace(access, write, writers);
    for (const Record &use : uses)
      if (LaneMask lanes = getConflicts(use))
        return makeRace(access, use, lanes);
  }
  if (isAsync) {
    ++numPendingWrites;
    pendingLine = accessor.line;
  } else {
    addWrite(Record::of(accessor, access.isStrong, /*isWrite=*/true), accessor);
  }
  return Error::success();
}

SharedMemory::SharedMemory(uint32_t bytes)
    : data(bytes), cellBytes((bytes + rowBytes - 1) / rowBytes),
      cells(new Cell[cellBytes.size() * rowBytes]) {}

SharedMemory::~SharedMemory() = default;

void SharedMemory::reset() { std::ranges::fill(cellBytes, 0); }

SharedMemory::Cell &SharedMemory::getCell(uint32_t address) {
  // The first cells of all rows lie together; most others are never touched.
  return cells[address % rowBytes * cellBytes.size() + address / rowBytes];
}

/// Makes the cells of a row no wider than `bytes`, and returns their size.
unsigned SharedMemory::splitRow(uint32_t address, unsigned bytes) {
  uint8_t &size = cellBytes[address / rowBytes];
  uint32_t row = address - address % rowBytes;
  if (size == 0) {
    getCell(row) = {};
    size = rowBytes;
  }
  for (; size > bytes; size /= 2)
    for (unsigned offset = 0; offset < rowBytes; offset += size)
      getCell(row + offset + size / 2) = getCell(row + offset);
  return size;
}

Error SharedMemory::check(const Access &access, const Accessor &accessor) {
  if (access.address + access.bytes > data.size())
    return makeSharedFault(FaultKind::OutOfBounds, access,
                           "out of bounds: the block has " +
                               Twine(data.size()) + " bytes");

  uint32_t address = access.address;
  unsigned size = splitRow(address, access.bytes);
  bool canMerge = size < rowBytes && access.bytes == rowBytes &&
                  access.writes() && !access.isStrong;
  for (unsigned offset = 0; offset < access.bytes; offset += size) {
    Cell &cell = getCell(address + offset);
    bool isContended = access.value && (cell.numPendingWrites != 0 ||
                                        cell.write.getUnorderedLanes(accessor));
    bool keepsValue =
        isContended && std::memcmp(getPointer(address + offset),
                                   access.value + offset, size) == 0;
    canMerge &= !isContended;
    if (Error error = cell.check(access, accessor, keepsValue))
      return error;
  }
  // A write that follows everything leaves all cells with the same history.
  if (canMerge)
    cellBytes[address / rowBytes] = rowBytes;
  return Error::success();
}

void SharedMemory::completeAsyncWrite(uint32_t address, unsigned bytes,
                                      const Accessor &accessor) {
  unsigned size = splitRow(address, bytes);
  for (unsigned offset = 0; offset < bytes; offset += size) {
    Cell &cell = getCell(address + offset);
    --cell.numPendingWrites;
    cell.addWrite(Record::of(accessor, /*isStrong=*/false, /*isWrite=*/true),
                  accessor);
  }
}

unsigned countBankConflicts(const Lanes &addresses, LaneMask lanes,
                            unsigned bytes) {
  // One pass serves 128 bytes: 32 lanes of up to 4 bytes, 16 of 8 or 8 of 16.
  // Lanes that touch the same unit share it.
  unsigned unitShift = std::countr_zero(std::max(bytes, 4U));
  unsigned lanesPerPass = 128 >> unitShift;
  unsigned conflicts = 0;
  for (unsigned first = 0; first < warpSize; first += lanesPerPass) {
    LaneMask group = lanes & (allLanes >> (warpSize - lanesPerPass) << first);
    std::array<std::array<uint32_t, warpSize>, warpSize> unitsOfBank;
    std::array<uint8_t, warpSize> counts = {};
    unsigned passes = 1;
    for (unsigned lane : EachLane(group)) {
      uint32_t unit = addresses[lane] >> unitShift;
      unsigned bank = unit & (lanesPerPass - 1);
      uint32_t *begin = unitsOfBank[bank].data(), *end = begin + counts[bank];
      if (std::find(begin, end, unit) == end) {
        *end = unit;
        passes = std::max<unsigned>(passes, ++counts[bank]);
      }
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

} // namespace gdn::emu
