// The host's processor as a Device.

#include "Devices.h"
#include "gdn/Runtime/Cpu/CpuModule.h"
#include "gdn/Runtime/Executable.h"

using namespace gdn;

namespace {
class CpuExecutable : public Executable {
public:
  explicit CpuExecutable(std::unique_ptr<CpuModule> module)
      : module(std::move(module)) {}

  llvm::Error run(const Call &call, const RunOptions &options) const override {
    for (const plan::Launch &launch : call.getPlan().launches)
      if (llvm::Error error =
              module->launch(launch.kernel, call.pack(launch), options.threads))
        return withKind(ErrorKind::Unavailable, std::move(error));
    return llvm::Error::success();
  }

private:
  std::unique_ptr<CpuModule> module;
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
    return std::make_unique<CpuExecutable>(std::move(*module));
  }
};
} // namespace

std::shared_ptr<Device> gdn::makeCpuDevice(std::string name, Target target) {
  return std::make_shared<CpuDevice>(std::move(name), std::move(target));
}
