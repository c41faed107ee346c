//===- PythonBridge.cpp - The emulator behind a C function, for pytest ----===//
//
// test/python/emulator/emulator_bridge.py mirrors the structs in this file.
//
//===----------------------------------------------------------------------===//

#include "gdn/Emulator/Emulator.h"

#include <cstdio>
#include <span>

using namespace gdn::emu;

extern "C" {

struct BridgeBuffer {
  const char *name;
  const void *data;
  size_t bytes;
  BufferKind kind;
};

struct BridgeLaunch {
  const char *target, *ptx, *kernel;
  LaunchConfig config;
  void *const *params;
  const BridgeBuffer *buffers;
  size_t numBuffers;
};

} // extern "C"

static llvm::Expected<Counters> run(const BridgeLaunch &launch) {
  llvm::Expected<Device> device = Device::get(launch.target);
  if (!device)
    return device.takeError();
  auto module = Module::load(*device, launch.ptx);
  if (!module)
    return module.takeError();
  GlobalMemory memory;
  for (const BridgeBuffer &buffer :
       std::span(launch.buffers, launch.numBuffers))
    memory.addBuffer(buffer.name, buffer.data, buffer.bytes, buffer.kind);
  return (*module)->launch(launch.kernel, launch.config, launch.params, memory);
}

static bool report(llvm::Error error, char *message, size_t messageBytes) {
  if (!error)
    return true;
  std::snprintf(message, messageBytes, "%s",
                llvm::toString(std::move(error)).c_str());
  return false;
}

/// Fills in `counters` and returns true, or fills in `message`.
extern "C" [[gnu::visibility("default")]] bool
gdnEmulatorLaunch(const BridgeLaunch *launch, Counters *counters, char *message,
                  size_t messageBytes) {
  return report(run(*launch).moveInto(*counters), message, messageBytes);
}

/// Fills in `map` and returns true, or fills in `message`.
extern "C" [[gnu::visibility("default")]] bool
gdnEmulatorEncodeTensorMap(const TensorMapArguments *arguments, void *map,
                           char *message, size_t messageBytes) {
  return report(
      encodeTensorMap(llvm::cantFail(Device::get("sm_90a")), *arguments, map),
      message, messageBytes);
}
