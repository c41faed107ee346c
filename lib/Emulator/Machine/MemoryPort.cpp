//===- MemoryPort.cpp - One instruction's way to memory -------------------===//

#include "Machine/MemoryPort.h"

#include "Machine/AddressSpace.h"
#include "Machine/Block.h"

#include <cstring>
#include <span>

namespace gdn::emu {

MemoryPort::~MemoryPort() {
  if (sharedLanes == 0)
    return;
  unsigned conflicts =
      countBankConflicts(sharedAddresses, sharedLanes, operand.bytes);
  warp.block.counters.bankConflicts += conflicts;
  warp.block.counters.loadBankConflicts += writesShared ? 0 : conflicts;
}

void MemoryPort::countGlobal(const Access &access) {
  Counters &counters = warp.block.counters;
  unsigned width = std::countr_zero(operand.bytes);
  if (access.reads()) {
    counters.globalBytesRead += access.bytes;
    ++counters.globalReadsByWidth[width];
  }
  if (access.writes()) {
    counters.globalBytesWritten += access.bytes;
    ++counters.globalWritesByWidth[width];
  }
}

/// Resolves an access to a space that keeps no history.
static Error resolveInArray(std::span<const std::byte> array, StringRef name,
                            bool isWritable, const Access &access,
                            std::byte *&pointer) {
  if (access.address + access.bytes > array.size())
    return makeFault(FaultKind::OutOfBounds,
                     access.describe() + " at offset " + Twine(access.address) +
                         " of " + name + ", out of bounds: there are " +
                         Twine(array.size()) + " bytes");
  if (access.writes() && !isWritable)
    return makeFault(FaultKind::WriteToReadOnly,
                     access.describe() + " of " + name +
                         ", which the emulator keeps read-only");
  pointer = const_cast<std::byte *>(array.data()) + access.address;
  return Error::success();
}

inline Error MemoryPort::resolveIn(Space space, unsigned lane,
                                   const Access &access, std::byte *&pointer) {
  Block &block = warp.block;
  switch (space) {
  case Space::Shared:
    if (Error error = block.shared.check(
            access, {warp.clock, isCollective ? Accessor::wholeWarp : lane,
                     warp.getInstruction().line.number}))
      return error;
    writesShared = access.writes();
    sharedLanes |= getLaneBit(lane);
    sharedAddresses[lane] = access.address;
    pointer = block.shared.getPointer(access.address);
    return Error::success();
  case Space::Local: {
    size_t bytes = block.kernel.info.localBytes;
    return resolveInArray(
        std::span(warp.localMemory).subspan(lane * bytes, bytes),
        "local memory", /*isWritable=*/true, access, pointer);
  }
  case Space::Param:
    return resolveInArray(block.params, "the parameters", /*isWritable=*/false,
                          access, pointer);
  case Space::Const:
    return resolveInArray(block.program.data, "the module's variables",
                          /*isWritable=*/false, access, pointer);
  default:
    countGlobal(access);
    pointer = reinterpret_cast<std::byte *>(access.address);
    return block.global.check(access);
  }
}

inline Error MemoryPort::resolve(unsigned lane, Access &access,
                                 std::byte *&pointer) {
  Space space = operand.space;
  if (space == Space::Generic || space == Space::Global) {
    // A module's `.global` variables lie in the window of its constants.
    Space window = getSpaceOf(access.address);
    space = space == Space::Generic || window == Space::Const ? window : space;
    access.address -= getWindowBase(space);
  }
  if (access.address & (operand.bytes - 1))
    return warp.blame(
        lane, makeFault(FaultKind::Misaligned,
                        access.describe() + " at address 0x" +
                            Twine::utohexstr(access.address) +
                            ", which is misaligned: not a multiple of " +
                            Twine(unsigned(operand.bytes))));
  if (Error error = resolveIn(space, lane, access, pointer))
    return warp.blame(lane, std::move(error));
  return Error::success();
}

/// Copies of a known size are inlined.
static void copy(void *to, const void *from, unsigned bytes) {
  if (bytes == 16)
    std::memcpy(to, from, 16);
  else if (bytes == 4)
    std::memcpy(to, from, 4);
  else
    std::memcpy(to, from, bytes);
}

Error MemoryPort::read(unsigned lane, void *value,
                       std::optional<unsigned> bytes) {
  Access access = {AccessKind::Read, getAddress(lane),
                   bytes.value_or(operand.bytes), operand.isStrong};
  std::byte *pointer = nullptr;
  if (Error error = resolve(lane, access, pointer))
    return error;
  copy(value, pointer, access.bytes);
  return Error::success();
}

Error MemoryPort::write(unsigned lane, const void *value, AccessKind kind) {
  Access access = {kind, getAddress(lane), operand.bytes, operand.isStrong,
                   static_cast<const std::byte *>(value)};
  std::byte *pointer = nullptr;
  if (Error error = resolve(lane, access, pointer))
    return error;
  copy(pointer, value, access.bytes);
  return Error::success();
}

Expected<std::byte *> MemoryPort::update(unsigned lane) {
  Access access = {AccessKind::Update, getAddress(lane), operand.bytes,
                   /*isStrong=*/true};
  std::byte *pointer = nullptr;
  if (Error error = resolve(lane, access, pointer))
    return error;
  return pointer;
}

} // namespace gdn::emu
