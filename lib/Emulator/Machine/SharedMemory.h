//===- SharedMemory.h - A block's shared memory and its history -----------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_SHAREDMEMORY_H
#define GDN_LIB_EMULATOR_MACHINE_SHAREDMEMORY_H

#include "Machine/Access.h"
#include "Machine/Clock.h"

namespace gdn::emu {

/// Who makes an access.
struct Accessor {
  /// As `lane`: the warp as a whole, as in `ldmatrix`. Such an access is
  /// ordered with another only by a synchronisation of the whole warp.
  static constexpr unsigned wholeWarp = warpSize;

  const WarpClock &clock;
  unsigned lane;
  /// The PTX line.
  unsigned line;
};

/// Checks each access against the history of the bytes that it touches.
class SharedMemory {
public:
  explicit SharedMemory(uint32_t bytes);
  ~SharedMemory();

  /// Makes every byte uninitialised, for the next block.
  void reset();

  /// Checks and records an access of up to 16 bytes. The caller then makes it.
  Error check(const Access &access, const Accessor &accessor);

  /// Ends an `AsyncWrite`, which from now on counts as a write by `accessor`.
  void completeAsyncWrite(uint32_t address, unsigned bytes,
                          const Accessor &accessor);

  std::byte *getPointer(uint32_t address) { return data.data() + address; }

private:
  struct Cell;
  static constexpr unsigned rowBytes = 16;

  Cell &getCell(uint32_t address);
  unsigned splitRow(uint32_t address, unsigned bytes);

  std::vector<std::byte> data;
  /// History is kept for each 16-byte row in cells as wide as its narrowest
  /// access, so that wide accesses, the common ones, look at a single cell.
  /// This holds each row's cell size, or 0 if the row is untouched.
  std::vector<uint8_t> cellBytes;
  std::unique_ptr<Cell[]> cells;
};

/// The extra passes that one instruction needs when each of `lanes` touches
/// `bytes` bytes at its element of `addresses`.
unsigned countBankConflicts(const Lanes &addresses, LaneMask lanes,
                            unsigned bytes);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_SHAREDMEMORY_H
