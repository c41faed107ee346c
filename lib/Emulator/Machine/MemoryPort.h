//===- MemoryPort.h - One instruction's way to memory ---------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_MEMORYPORT_H
#define GDN_LIB_EMULATOR_MACHINE_MEMORYPORT_H

#include "Machine/Access.h"
#include "Machine/Warp.h"

namespace gdn::emu {

/// Resolves, checks and counts the accesses that the lanes of a warp make
/// through one memory operand.
class MemoryPort {
public:
  /// With `isCollective`, accesses belong to the warp rather than to a lane.
  MemoryPort(Warp &warp, const MemoryOperand &operand,
             bool isCollective = false)
      : warp(warp), operand(operand), isCollective(isCollective) {}
  MemoryPort(const MemoryPort &) = delete;
  MemoryPort &operator=(const MemoryPort &) = delete;
  /// Counts the bank conflicts among the lanes.
  ~MemoryPort();

  uint64_t getAddress(unsigned lane) const {
    if (operand.space == Space::Generic || operand.space == Space::Global)
      return warp.read64(operand.base, lane) + operand.offset;
    return uint32_t(warp[operand.base][lane] + operand.offset);
  }

  /// Reads the operand's bytes, or only the first `bytes` of them.
  Error read(unsigned lane, void *value, std::optional<unsigned> bytes = {});
  Error write(unsigned lane, const void *value,
              AccessKind kind = AccessKind::Write);
  /// Returns the bytes for the caller to update atomically.
  Expected<std::byte *> update(unsigned lane);

private:
  Error resolve(unsigned lane, Access &access, std::byte *&pointer);
  Error resolveIn(Space space, unsigned lane, const Access &access,
                  std::byte *&pointer);
  void countGlobal(const Access &access);

  Warp &warp;
  MemoryOperand operand;
  bool isCollective;
  bool writesShared = false;
  LaneMask sharedLanes = 0;
  Lanes sharedAddresses;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_MEMORYPORT_H
