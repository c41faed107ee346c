//===- Device.cpp - The GPUs that can be emulated -------------------------===//

#include "Faults.h"

namespace gdn::emu {

Expected<Device> Device::get(StringRef target) {
  static constexpr struct {
    const char *target;
    unsigned computeCapability;
    uint32_t sharedKiB;
  } known[] = {{"sm_80", 80, 163},  {"sm_86", 86, 99},    {"sm_89", 89, 99},
               {"sm_90a", 90, 227}, {"sm_100", 100, 227}, {"sm_120", 120, 99}};

  std::string names;
  for (const auto &gpu : known) {
    if (target == gpu.target)
      return Device{gpu.target, gpu.computeCapability, gpu.sharedKiB * 1024};
    names += names.empty() ? "" : ", ";
    names += gpu.target;
  }
  return makeFault(FaultKind::Unsupported, "the emulator has no device '" +
                                               target + "'; it has " + names);
}

} // namespace gdn::emu
