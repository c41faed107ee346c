//===- Access.h - One thread's access to memory ---------------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_ACCESS_H
#define GDN_LIB_EMULATOR_MACHINE_ACCESS_H

#include "Faults.h"

namespace gdn::emu {

enum class AccessKind : uint8_t {
  Read,
  Write,
  /// An atomic read and write.
  Update,
  /// The start of a write that lasts until it is waited for.
  AsyncWrite,
};

struct Access {
  bool reads() const {
    return kind == AccessKind::Read || kind == AccessKind::Update;
  }
  bool writes() const { return kind != AccessKind::Read; }

  /// "reads 4 bytes", for messages.
  std::string describe() const {
    const char *verb = !writes() ? "reads " : reads() ? "updates " : "writes ";
    return (verb + Twine(bytes) + (bytes == 1 ? " byte" : " bytes")).str();
  }

  AccessKind kind;
  /// Aligned, so that no access crosses a multiple of its rounded-up size.
  uint64_t address;
  unsigned bytes;
  /// Whether it is volatile or atomic.
  bool isStrong = false;
  /// For `Write` and `AsyncWrite`: the bytes about to be stored.
  const std::byte *value = nullptr;
  /// Whether an mbarrier instruction makes it.
  bool isForBarrier = false;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_ACCESS_H
