// The PTX emulator behind the driver's table.

#ifndef GDN_RUNTIME_CUDA_EMULATEDDRIVER_H
#define GDN_RUNTIME_CUDA_EMULATEDDRIVER_H

#include "gdn/Emulator/Emulator.h"
#include "gdn/Runtime/Cuda/Driver.h"

namespace gdn::cuda {

/// Its contexts are emu::Devices, its streams are EmulatedStreams, and its
/// images are PTX. A launch has finished when it returns.
const LaunchTable &getEmulatedTable();

inline Context asContext(emu::Device &device) {
  return reinterpret_cast<Context>(&device);
}

/// What the emulator needs and gives beyond the driver's parameters.
struct EmulatedStream {
  Stream asStream() { return reinterpret_cast<Stream>(this); }

  emu::GlobalMemory memory;
  uint64_t seed = 0;
  uint64_t launches = 0;
  emu::Counters counters;
  /// The emulator's report on the last launch that failed.
  std::string fault;
};

} // namespace gdn::cuda

#endif // GDN_RUNTIME_CUDA_EMULATEDDRIVER_H
