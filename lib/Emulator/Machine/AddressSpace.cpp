//===- AddressSpace.cpp - Global buffers and their history ----------------===//

#include "Machine/AddressSpace.h"

#include <algorithm>
#include <bit>

namespace gdn::emu {

/// The bytes of a range that lie in the sector of its first byte.
AddressSpace::ByteMask AddressSpace::getByteMask(uint64_t address,
                                                 uint64_t bytes) {
  uint64_t ones = (uint64_t(1) << std::min<uint64_t>(bytes, sectorBytes)) - 1;
  return ByteMask(ones << address % sectorBytes);
}

AddressSpace::Sector &AddressSpace::getSector(uint64_t address) {
  uint64_t number = address / pageBytes;
  if (!lastPage || number != lastPageNumber) {
    lastPage = &pages[number];
    lastPageNumber = number;
  }
  return (*lastPage)[address % pageBytes / sectorBytes];
}

void AddressSpace::addBuffer(StringRef name, uint64_t begin, uint64_t bytes,
                             BufferKind kind) {
  buffers.push_back({name.str(), begin, bytes, kind});
  if (kind == BufferKind::Uninitialized)
    setWritten(begin, bytes, false);
}

void AddressSpace::removeBuffer(uint64_t begin) {
  std::erase_if(buffers,
                [&](const Buffer &buffer) { return buffer.begin == begin; });
}

void AddressSpace::setWritten(uint64_t begin, uint64_t bytes, bool isWritten) {
  for (uint64_t at = begin, end = begin + bytes; at < end;) {
    if (!isWritten && !pages.contains(at / pageBytes)) {
      at += pageBytes - at % pageBytes;
      continue;
    }
    ByteMask &written = getSector(at).everWritten;
    ByteMask mask = getByteMask(at, end - at);
    written = isWritten ? written | mask : written & ~mask;
    at += sectorBytes - at % sectorBytes;
  }
}

bool AddressSpace::startsInitialized(uint64_t address) const {
  return std::ranges::any_of(buffers, [&](const Buffer &buffer) {
    return buffer.kind != BufferKind::Uninitialized &&
           buffer.contains(address, 1);
  });
}

/// The first uninitialised one among some bytes of the sector of `address`.
std::optional<uint64_t> AddressSpace::findUninitialized(uint64_t address,
                                                        ByteMask bytes) {
  bytes &= ~getSector(address).everWritten;
  for (; bytes != 0; bytes &= bytes - 1) {
    uint64_t byte = address - address % sectorBytes + std::countr_zero(bytes);
    if (!startsInitialized(byte))
      return byte;
  }
  return std::nullopt;
}

Error AddressSpace::checkInitialized(uint64_t begin, uint64_t bytes) {
  for (const Buffer &buffer : buffers) {
    if (buffer.kind != BufferKind::Uninitialized)
      continue;
    uint64_t end = std::min(begin + bytes, buffer.begin + buffer.bytes);
    for (uint64_t at = std::max(begin, buffer.begin); at < end;
         at += sectorBytes - at % sectorBytes)
      if (auto byte = findUninitialized(at, getByteMask(at, end - at)))
        return makeFault(FaultKind::Uninitialized,
                         "byte " + Twine(*byte - buffer.begin) + " of '" +
                             buffer.name + "' was never written");
  }
  return Error::success();
}

void AddressSpace::startLaunch() {
  firstBlockOfLaunch = currentBlock + 1;
  for (Buffer &buffer : buffers)
    buffer.needsHistory =
        std::ranges::any_of(buffers, [&](const Buffer &other) {
          return other.kind != BufferKind::ReadOnly &&
                 other.begin < buffer.begin + buffer.bytes &&
                 buffer.begin < other.begin + other.bytes;
        });
}

const AddressSpace::Buffer *AddressSpace::findBuffer(const Access &access) {
  if (lastBuffer < buffers.size() && buffers[lastBuffer].allows(access))
    return &buffers[lastBuffer];
  for (lastBuffer = 0; lastBuffer < buffers.size(); ++lastBuffer)
    if (buffers[lastBuffer].allows(access))
      return &buffers[lastBuffer];
  return nullptr;
}

static std::string describeAt(const Access &access, StringRef name,
                              uint64_t begin) {
  return (access.describe() + " at offset " +
          Twine(int64_t(access.address - begin)) + " of '" + name + "'")
      .str();
}

Error AddressSpace::explainRefusal(const Access &access) const {
  for (const Buffer &buffer : buffers)
    if (buffer.contains(access.address, access.bytes))
      return makeFault(FaultKind::WriteToReadOnly,
                       describeAt(access, buffer.name, buffer.begin) +
                           ", which is read-only");

  auto getDistance = [&](const Buffer &buffer) -> uint64_t {
    if (access.address < buffer.begin)
      return buffer.begin - access.address;
    return access.address -
           std::min(access.address, buffer.begin + buffer.bytes);
  };
  constexpr uint64_t maxHelpfulDistance = uint64_t(1) << 24;
  auto nearest = std::ranges::min_element(buffers, {}, getDistance);
  if (nearest == buffers.end() || getDistance(*nearest) > maxHelpfulDistance)
    return makeFault(FaultKind::OutOfBounds,
                     access.describe() + " at global address 0x" +
                         Twine::utohexstr(access.address) +
                         ", out of bounds: no buffer is near");
  return makeFault(FaultKind::OutOfBounds,
                   describeAt(access, nearest->name, nearest->begin) +
                       ", out of bounds: it has " + Twine(nearest->bytes) +
                       " bytes");
}

/// The bytes of its sector that a plain write would leave as they are.
static uint32_t getUnchangedBytes(const Access &access, unsigned firstByte) {
  const auto *old = reinterpret_cast<const std::byte *>(access.address);
  uint32_t unchanged = 0;
  for (unsigned i = 0; access.value && i < access.bytes; ++i)
    unchanged |= uint32_t(old[i] == access.value[i]) << (firstByte + i);
  return unchanged;
}

Error AddressSpace::checkRaces(const Access &access, const Buffer &buffer,
                               Sector &sector) {
  Footprint &current = sector.current, &earlier = sector.earlier;
  if (sector.block != currentBlock) {
    if (sector.block < firstBlockOfLaunch)
      earlier = {};
    else
      earlier = {earlier.reads | current.reads, earlier.writes | current.writes,
                 earlier.strongWrites | current.strongWrites};
    current = {};
    sector.inFlight = 0;
    sector.block = currentBlock;
  }

  ByteMask bytes = getByteMask(access.address, access.bytes);
  if (bytes & sector.inFlight)
    return makeFault(FaultKind::MissingWait,
                     describeAt(access, buffer.name, buffer.begin) +
                         ", but a bulk copy to there has not been waited for");
  if (access.kind == AccessKind::AsyncWrite)
    sector.inFlight |= bytes;

  // Blocks may store the same value, and each may read its own store back.
  ByteMask excused = access.writes() ? 0 : current.writes;
  if (access.writes() && (bytes & earlier.writes))
    excused = earlier.writes &
              getUnchangedBytes(access, access.address % sectorBytes);
  ByteMask written = (earlier.writes & ~excused) |
                     (access.isStrong ? 0 : earlier.strongWrites);
  ByteMask read = access.writes() ? earlier.reads & ~excused : 0;
  if (bytes & (written | read))
    return makeFault(FaultKind::GlobalRace,
                     describeAt(access, buffer.name, buffer.begin) +
                         ", a race: another block of this launch " +
                         (bytes & written ? "wrote" : "read") + " there");

  if (access.writes())
    (access.isStrong ? current.strongWrites : current.writes) |= bytes;
  else if (!access.isStrong)
    current.reads |= bytes;
  return Error::success();
}

Error AddressSpace::check(const Access &access) {
  const Buffer *buffer = findBuffer(access);
  if (!buffer)
    return explainRefusal(access);
  if (!buffer->needsHistory)
    return Error::success();

  Sector &sector = getSector(access.address);
  ByteMask bytes = getByteMask(access.address, access.bytes);
  if (access.reads() && buffer->kind == BufferKind::Uninitialized &&
      findUninitialized(access.address, bytes))
    return makeFault(FaultKind::Uninitialized,
                     describeAt(access, buffer->name, buffer->begin) +
                         ", which is uninitialised");
  if (access.writes())
    sector.everWritten |= bytes;
  return checkRaces(access, *buffer, sector);
}

void AddressSpace::completeAsyncWrite(uint64_t address, unsigned bytes) {
  getSector(address).inFlight &= ~getByteMask(address, bytes);
}

static uint64_t toAddress(const void *data) {
  return reinterpret_cast<uintptr_t>(data);
}

GlobalMemory::GlobalMemory() : space(std::make_unique<AddressSpace>()) {}
GlobalMemory::GlobalMemory(GlobalMemory &&) noexcept = default;
GlobalMemory &GlobalMemory::operator=(GlobalMemory &&) noexcept = default;
GlobalMemory::~GlobalMemory() = default;

void GlobalMemory::addBuffer(StringRef name, const void *data, size_t bytes,
                             BufferKind kind) {
  space->addBuffer(name, toAddress(data), bytes, kind);
}

void GlobalMemory::removeBuffer(const void *data) {
  space->removeBuffer(toAddress(data));
}

void GlobalMemory::markInitialized(const void *data, size_t bytes) {
  space->setWritten(toAddress(data), bytes, true);
}

Error GlobalMemory::checkInitialized(const void *data, size_t bytes) const {
  return space->checkInitialized(toAddress(data), bytes);
}

} // namespace gdn::emu
