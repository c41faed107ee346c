// The PTX emulator as a Device.

#include "Devices.h"
#include "gdn/Runtime/Cuda/CudaModule.h"
#include "gdn/Runtime/Cuda/EmulatedDriver.h"
#include "gdn/Runtime/Executable.h"

using namespace gdn;
using namespace gdn::cuda;

static const void *toPointer(uintptr_t address) {
  return reinterpret_cast<const void *>(address); // NOLINT(*-no-int-to-ptr)
}

/// Lets kernels touch the call's buffers and nothing else.
static void addBuffers(const Call &call, emu::GlobalMemory &memory) {
  auto add = [&](const std::string &name, ByteRange range,
                 emu::BufferKind kind) {
    memory.addBuffer(name, toPointer(range.begin), range.size(), kind);
  };
  const LaunchPlan &plan = call.getPlan();
  for (auto [index, input] : llvm::enumerate(plan.inputs))
    if (!input.spec.isScalar)
      add(input.spec.name, call.getInput(index).getRange(),
          input.spec.isInPlace ? emu::BufferKind::ReadWrite
                               : emu::BufferKind::ReadOnly);
  for (auto [index, result] : llvm::enumerate(plan.results))
    add(result.spec.name, call.getResult(index).getRange(),
        emu::BufferKind::Uninitialized);
  for (size_t index = 0; index < plan.temporaries.size(); ++index)
    add("temporary" + std::to_string(index), call.getTemporary(index),
        emu::BufferKind::Uninitialized);
}

static llvm::Error checkResultsWritten(const Call &call,
                                       const emu::GlobalMemory &memory) {
  for (size_t index = 0; index < call.getPlan().results.size(); ++index) {
    Operand result = call.getResult(index);
    ByteRange range = result.getRange();
    if (llvm::Error error =
            memory.checkInitialized(toPointer(range.begin), range.size()))
      return makeFailure(ErrorKind::Device,
                         "the kernels left part of {0} unwritten: {1}",
                         result.getLabel(), llvm::toString(std::move(error)));
  }
  return llvm::Error::success();
}

static EmulatorCounters getCounters(const EmulatedStream &stream) {
  const emu::Counters &counters = stream.counters;
  return {.launches = stream.launches,
          .globalBytesRead = counters.globalBytesRead,
          .globalBytesWritten = counters.globalBytesWritten,
          .globalReadsByWidth = counters.globalReadsByWidth,
          .globalWritesByWidth = counters.globalWritesByWidth,
          .tensorCoreFlops = counters.tensorCoreFlops,
          .bankConflicts = counters.bankConflicts,
          .barriers = counters.barriers,
          .warpInstructions = counters.warpInstructions};
}

namespace {
class EmulatedExecutable : public Executable {
public:
  explicit EmulatedExecutable(emu::Device gpu) : gpu(std::move(gpu)) {}

  llvm::Error load(const Binary &binary) {
    return CudaModule::load({getEmulatedTable(), asContext(gpu), gpu.maxGrid.x},
                            binary.ptx, binary.kernels)
        .moveInto(module);
  }

  llvm::Error run(const Call &call, const RunOptions &options) const override {
    EmulatedStream stream{.seed = options.emulatorSeed};
    addBuffers(call, stream.memory);
    llvm::Error error =
        module->launch(call, stream.asStream(), options.tensorMapCounters);
    if (options.emulatorCounters)
      *options.emulatorCounters = getCounters(stream);
    if (!error)
      return checkResultsWritten(call, stream.memory);
    if (stream.fault.empty())
      return error;
    llvm::consumeError(std::move(error));
    return makeFailure(ErrorKind::Device, stream.fault);
  }

private:
  emu::Device gpu;
  std::unique_ptr<CudaModule> module;
};

class EmulatedDevice : public Device {
public:
  EmulatedDevice(const Target &target, emu::Device gpu)
      : Device("emu:" + target.name, target), gpu(std::move(gpu)) {}

  llvm::Expected<std::unique_ptr<Executable>>
  load(const Binary &binary) override {
    auto executable = std::make_unique<EmulatedExecutable>(gpu);
    if (llvm::Error error = executable->load(binary))
      return error;
    return executable;
  }

private:
  emu::Device gpu;
};
} // namespace

llvm::Expected<std::shared_ptr<Device>>
gdn::makeEmulatedDevice(const Target &target) {
  llvm::Expected<emu::Device> gpu = emu::Device::get(target.name);
  if (!gpu)
    return withKind(ErrorKind::InvalidArgument, gpu.takeError());
  return std::make_shared<EmulatedDevice>(target, std::move(*gpu));
}
