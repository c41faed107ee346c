// The host's processor as a Device.

#include "Devices.h"
#include "gdn/Runtime/Cpu/CpuModule.h"
#include "gdn/Runtime/Cpu/ThreadPool.h"
#include "gdn/Runtime/Executable.h"

using namespace gdn;

namespace {
class CpuExecutable : public Executable {
public:
  CpuExecutable(std::unique_ptr<CpuModule> module, const Binary &binary)
      : module(std::move(module)) {
    for (const KernelInfo &kernel : binary.kernels)
      scratchBytes = std::max(scratchBytes, kernel.scratchBytes);
  }

  llvm::Error run(const Call &call, const RunOptions &options) const override {
    // Now, so that a lack of memory cannot leave a state half updated.
    if (llvm::Error error = reserveScratch(scratchBytes))
      return withKind(ErrorKind::Unavailable, std::move(error));
    for (const plan::Launch &launch : call.getPlan().launches)
      if (llvm::Error error =
              module->launch(launch.kernel, call.pack(launch), options.threads))
        return withKind(ErrorKind::Unavailable, std::move(error));
    return llvm::Error::success();
  }

private:
  std::unique_ptr<CpuModule> module;
  /// The most that any kernel needs.
  int64_t scratchBytes = 0;
};

class CpuDevice : public Device {
public:
  CpuDevice(std::string name, Target target)
      : Device(std::move(name), std::move(target)) {}

  llvm::Expected<std::unique_ptr<Executable>>
  load(const Binary &binary) override {
    auto module = CpuModule::load(binary, getTarget());
    if (!module)
      return withKind(ErrorKind::Unavailable, module.takeError());
    return std::make_unique<CpuExecutable>(std::move(*module), binary);
  }
};
} // namespace

std::shared_ptr<Device> gdn::makeCpuDevice(std::string name, Target target) {
  return std::make_shared<CpuDevice>(std::move(name), std::move(target));
}
