// An NVIDIA GPU as a Device. It works in the primary context, which is the one
// that the CUDA runtime, and so PyTorch, allocates in.

#include "Devices.h"
#include "gdn/Runtime/Cache/Key.h"
#include "gdn/Runtime/Cache/OnceMap.h"
#include "gdn/Runtime/Cuda/CudaModule.h"
#include "gdn/Runtime/Cuda/SelectTarget.h"
#include "gdn/Runtime/Executable.h"

#include "llvm/ADT/ScopeExit.h"

using namespace gdn;
using namespace gdn::cuda;

namespace {
struct Gpu {
  GpuInfo info;
  int handle = 0;
  int maxBlocks = 0;
};

class GpuExecutable : public Executable {
public:
  explicit GpuExecutable(std::shared_ptr<CudaModule> module)
      : module(std::move(module)) {}

  llvm::Error run(const Call &call, const RunOptions &options) const override {
    return module->launch(call, static_cast<Stream>(options.stream),
                          options.tensorMapCounters);
  }

private:
  std::shared_ptr<CudaModule> module;
};

class GpuDevice : public Device {
public:
  GpuDevice(const Driver &driver, int ordinal, const Gpu &gpu, Context context)
      : Device("cuda:" + std::to_string(ordinal),
               llvm::cantFail(Target::parse(gpu.info.target)),
               {kDLCUDA, ordinal}),
        driver(driver), site{driver, context, gpu.maxBlocks},
        usesPtx(gpu.info.usesPtx) {}

  llvm::Expected<DeviceBuffer> allocate(size_t bytes) override;
  llvm::Error upload(void *to, const void *from, size_t bytes) override;
  llvm::Error download(void *to, const void *from, size_t bytes) override;
  llvm::Error synchronize() override;
  llvm::Expected<double> time(llvm::function_ref<void()> work) override;
  llvm::Expected<std::unique_ptr<Executable>>
  load(const Binary &binary) override;

private:
  using OwnedEvent = std::unique_ptr<CUevent_st, std::function<void(Event)>>;

  /// Calls one of the driver's functions in this GPU's context.
  template <typename Function, typename... Args>
  llvm::Error call(const llvm::Twine &action, Function function,
                   Args... args) const {
    ContextScope scope(driver, site.context);
    if (llvm::Error error = scope.check())
      return error;
    return driver.check(function(args...), action + " on " + getName());
  }
  llvm::Expected<OwnedEvent> recordEvent();
  llvm::Expected<std::unique_ptr<CudaModule>>
  loadModule(const std::string &image, llvm::ArrayRef<KernelInfo> kernels);

  const Driver &driver;
  Site site;
  bool usesPtx;
  /// Never unloaded, since a captured graph may refer to them.
  OnceMap<CacheKey, CudaModule> modules;
};
} // namespace

llvm::Expected<DeviceBuffer> GpuDevice::allocate(size_t bytes) {
  Address address = 0;
  if (llvm::Error error =
          call("allocate " + llvm::Twine(bytes) + " bytes", driver.allocate,
               &address, std::max<size_t>(bytes, 1)))
    return error;
  return DeviceBuffer(std::bit_cast<void *>(address), [this](void *data) {
    llvm::consumeError(call("free", driver.free, std::bit_cast<Address>(data)));
  });
}

llvm::Error GpuDevice::upload(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return llvm::Error::success();
  return call("copy to memory", driver.upload, std::bit_cast<Address>(to), from,
              bytes);
}

llvm::Error GpuDevice::download(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return llvm::Error::success();
  return call("copy from memory", driver.download, to,
              std::bit_cast<Address>(from), bytes);
}

llvm::Error GpuDevice::synchronize() {
  return call("finish the work", driver.synchronize);
}

llvm::Expected<GpuDevice::OwnedEvent> GpuDevice::recordEvent() {
  Event event = nullptr;
  if (llvm::Error error = call("make an event", driver.createEvent, &event, 0U))
    return error;
  OwnedEvent owned(event, [this](Event used) {
    llvm::consumeError(call("destroy an event", driver.destroyEvent, used));
  });
  if (llvm::Error error =
          call("record an event", driver.recordEvent, event, Stream()))
    return error;
  return owned;
}

llvm::Expected<double> GpuDevice::time(llvm::function_ref<void()> work) {
  llvm::Expected<OwnedEvent> start = recordEvent();
  if (!start)
    return start.takeError();
  work();
  llvm::Expected<OwnedEvent> stop = recordEvent();
  if (!stop)
    return stop.takeError();
  if (llvm::Error error =
          call("finish the work", driver.waitForEvent, stop->get()))
    return error;
  float milliseconds = 0;
  if (llvm::Error error = call("read the time", driver.getElapsedTime,
                               &milliseconds, start->get(), stop->get()))
    return error;
  return milliseconds;
}

/// While any thread captures a graph, the driver may refuse a load and end the
/// capture, since a replay would not repeat it. A module that stays needs no
/// repeating, which is what the relaxed mode says.
llvm::Expected<std::unique_ptr<CudaModule>>
GpuDevice::loadModule(const std::string &image,
                      llvm::ArrayRef<KernelInfo> kernels) {
  CaptureMode mode = CaptureMode::Relaxed;
  auto exchangeMode = [&] {
    return call("load the kernels", driver.exchangeCaptureMode, &mode);
  };
  if (llvm::Error error = exchangeMode())
    return error;
  llvm::scope_exit restore([&] { llvm::consumeError(exchangeMode()); });
  return CudaModule::load(site, image, kernels);
}

/// Equal code may be launched differently: a tensor's outermost size, for one,
/// is only in its map.
static void addToKey(KeyBuilder &key, const KernelInfo &kernel) {
  key.add("symbol", kernel.symbol)
      .add("threads", kernel.threads)
      .add("shared bytes", kernel.scratchBytes);
  for (const TensorMapInfo &map : kernel.tensorMaps) {
    key.add("map", map.addressSlot);
    for (auto [size, stride, box] : map.dimensions)
      key.add(size.isSlot ? "size's slot" : "size", size.value)
          .add(stride.isSlot ? "stride's slot" : "stride", stride.value)
          .add("box", box);
  }
}

llvm::Expected<std::unique_ptr<Executable>>
GpuDevice::load(const Binary &binary) {
  const std::string &image = usesPtx ? binary.ptx : binary.code;
  KeyBuilder key;
  key.add("image", image);
  for (const KernelInfo &kernel : binary.kernels)
    addToKey(key, kernel);
  auto module = modules.get(key.finish(),
                            [&] { return loadModule(image, binary.kernels); });
  if (!module)
    return module.takeError();
  return std::make_unique<GpuExecutable>(std::move(*module));
}

static llvm::Expected<Gpu> describeGpu(const Driver &driver, int ordinal) {
  Gpu gpu;
  Status status = driver.getDevice(&gpu.handle, ordinal);
  auto ask = [&](auto function, auto... args) {
    if (status == Status::Success)
      status = function(args..., gpu.handle);
  };
  auto get = [&](DeviceAttribute attribute) {
    int value = 0;
    ask(driver.getDeviceAttribute, &value, attribute);
    return value;
  };

  std::array<char, 256> name = {};
  ask(driver.getDeviceName, name.data(), static_cast<int>(name.size() - 1));
  size_t memoryBytes = 0;
  ask(driver.getDeviceMemory, &memoryBytes);
  gpu.maxBlocks = get(DeviceAttribute::MaxGridX);
  gpu.info = {.name = name.data(),
              .capability = 10 * get(DeviceAttribute::CapabilityMajor) +
                            get(DeviceAttribute::CapabilityMinor),
              .multiprocessors = get(DeviceAttribute::Multiprocessors),
              .memoryBytes = memoryBytes,
              .sharedBytes = get(DeviceAttribute::MaxSharedBytesOptIn)};
  if (llvm::Error error =
          driver.check(status, "describe cuda:" + llvm::Twine(ordinal)))
    return error;
  selectTarget(gpu.info);
  return gpu;
}

static llvm::Expected<std::shared_ptr<Device>> openGpu(int ordinal) {
  llvm::Expected<const Driver &> driver = Driver::get();
  if (!driver)
    return driver.takeError();
  if (driver->deviceCount == 0)
    return makeFailure(ErrorKind::Unavailable,
                       "the NVIDIA driver sees no GPU; if there is one, check "
                       "CUDA_VISIBLE_DEVICES");
  if (ordinal >= driver->deviceCount)
    return makeFailure(ErrorKind::Unavailable,
                       "there is no cuda:{0}; the last GPU is cuda:{1}",
                       ordinal, driver->deviceCount - 1);

  llvm::Expected<Gpu> gpu = describeGpu(*driver, ordinal);
  if (!gpu)
    return gpu.takeError();
  if (gpu->info.target.empty())
    return makeFailure(ErrorKind::Unavailable, "cannot use cuda:{0}: {1}",
                       ordinal, gpu->info.refusal);
  Context context = nullptr;
  if (llvm::Error error =
          driver->check(driver->retainPrimaryContext(&context, gpu->handle),
                        "open cuda:" + llvm::Twine(ordinal)))
    return error;
  return std::make_shared<GpuDevice>(*driver, ordinal, *gpu, context);
}

llvm::Expected<std::shared_ptr<Device>> gdn::getGpuDevice(int ordinal) {
  // Leaked, since the driver may be gone when static objects are destroyed.
  static auto *devices = new OnceMap<int, Device>;
  return devices->get(ordinal, [&] { return openGpu(ordinal); });
}

llvm::Expected<DriverInfo> gdn::describeDriver() {
  llvm::Expected<const Driver &> driver = Driver::get();
  if (!driver)
    return driver.takeError();
  DriverInfo info{driver->path, driver->version};
  for (int ordinal = 0; ordinal < driver->deviceCount; ++ordinal) {
    llvm::Expected<Gpu> gpu = describeGpu(*driver, ordinal);
    if (!gpu)
      return gpu.takeError();
    info.gpus.push_back(std::move(gpu->info));
  }
  return info;
}
