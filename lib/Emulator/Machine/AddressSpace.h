//===- AddressSpace.h - Global buffers and their history ------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_ADDRESSSPACE_H
#define GDN_LIB_EMULATOR_MACHINE_ADDRESSSPACE_H

#include "Machine/Access.h"

#include <optional>
#include <unordered_map>

namespace gdn::emu {

/// The implementation of `GlobalMemory`. History belongs to addresses rather
/// than buffers, so that views which overlap share it.
class AddressSpace {
public:
  void addBuffer(StringRef name, uint64_t begin, uint64_t bytes,
                 BufferKind kind);
  void removeBuffer(uint64_t begin);
  void setWritten(uint64_t begin, uint64_t bytes, bool isWritten);
  Error checkInitialized(uint64_t begin, uint64_t bytes);

  /// Blocks run one after another, so an access races if it conflicts with what
  /// an earlier block of the same launch did.
  void startLaunch();
  void startBlock() { ++currentBlock; }

  /// Checks and records an access of up to 32 bytes. The caller then makes it.
  /// The bytes of an `AsyncWrite` are then out of the block's reach until
  /// `completeAsyncWrite`.
  Error check(const Access &access);
  void completeAsyncWrite(uint64_t address, unsigned bytes);

private:
  struct Buffer {
    bool contains(uint64_t address, uint64_t size) const {
      return size <= bytes && address - begin <= bytes - size;
    }
    bool allows(const Access &access) const {
      return contains(access.address, access.bytes) &&
             !(access.writes() && kind == BufferKind::ReadOnly);
    }

    std::string name;
    uint64_t begin, bytes;
    BufferKind kind;
    /// False if no kernel can write any of it.
    bool needsHistory = true;
  };

  /// Bit `i` stands for byte `i` of a sector.
  using ByteMask = uint32_t;
  static constexpr unsigned sectorBytes = 32;

  struct Footprint {
    ByteMask reads, writes, strongWrites;
  };

  struct Sector {
    /// The last block to touch the sector; `current` is what that block did.
    uint32_t block;
    ByteMask everWritten, inFlight;
    Footprint current, earlier;
  };

  static constexpr unsigned pageBytes = 4096;
  using Page = std::array<Sector, pageBytes / sectorBytes>;

  static ByteMask getByteMask(uint64_t address, uint64_t bytes);
  Sector &getSector(uint64_t address);
  const Buffer *findBuffer(const Access &access);
  bool startsInitialized(uint64_t address) const;
  std::optional<uint64_t> findUninitialized(uint64_t address, ByteMask bytes);
  Error explainRefusal(const Access &access) const;
  Error checkRaces(const Access &access, const Buffer &buffer, Sector &sector);

  std::vector<Buffer> buffers;
  std::unordered_map<uint64_t, Page> pages;
  /// Neighbouring lanes nearly always touch the same buffer and page.
  size_t lastBuffer = 0;
  uint64_t lastPageNumber = 0;
  Page *lastPage = nullptr;
  uint32_t currentBlock = 0, firstBlockOfLaunch = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_ADDRESSSPACE_H
