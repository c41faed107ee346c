// Loads and launches kernels through a LaunchTable.

#include "gdn/Runtime/Cuda/CudaModule.h"

#include "TensorMaps.h"

using namespace gdn;
using namespace gdn::cuda;

/// A kernel must opt in to more shared memory than this.
static constexpr int64_t kDefaultSharedBytes = int64_t(48) * 1024;

static llvm::Expected<Module> loadImage(const LaunchTable &table,
                                        const std::string &image) {
  std::array<char, 4096> log = {};
  std::array options = {JitOption::ErrorLog, JitOption::ErrorLogBytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver wants it so.
  std::array<void *, 2> values = {log.data(),
                                  reinterpret_cast<void *>(log.size() - 1)};
  Module module = nullptr;
  Status status = table.loadModule(&module, image.c_str(), options.size(),
                                   options.data(), values.data());
  if (status == Status::Success)
    return module;

  Error error = toException(table.check(status, "load the kernels"));
  std::string message = error.what();
  if (log.front())
    message += std::string("\n") + log.data();
  if (status == Status::InvalidImage || status == Status::NoBinaryForGpu ||
      status == Status::UnsupportedPtxVersion)
    message += "\nthe driver may be older than NVRTC; `gdn doctor` shows both";
  return makeFailure(error.getKind(), message);
}

llvm::Expected<std::unique_ptr<CudaModule>>
CudaModule::load(const Site &site, const std::string &image,
                 llvm::ArrayRef<KernelInfo> kernels) {
  ContextScope scope(site.table, site.context);
  if (llvm::Error error = scope.check())
    return error;
  llvm::Expected<Module> module = loadImage(site.table, image);
  if (!module)
    return module.takeError();
  std::unique_ptr<CudaModule> loaded(new CudaModule(site, *module));
  for (const KernelInfo &info : kernels)
    if (llvm::Error error = loaded->addKernel(info))
      return error;
  return loaded;
}

CudaModule::~CudaModule() {
  ContextScope scope(site.table, site.context);
  site.table.unloadModule(module);
}

llvm::Error CudaModule::addKernel(const KernelInfo &info) {
  const LaunchTable &table = site.table;
  Function function = nullptr;
  if (llvm::Error error =
          table.check(table.getFunction(&function, module, info.symbol.c_str()),
                      "find the kernel " + info.symbol))
    return error;
  kernels.push_back({info, function});
  if (info.scratchBytes <= kDefaultSharedBytes)
    return llvm::Error::success();
  return table.check(table.setFunctionAttribute(
                         function, FunctionAttribute::MaxDynamicSharedBytes,
                         static_cast<int>(info.scratchBytes)),
                     llvm::formatv("give {0} bytes of shared memory to {1}",
                                   info.scratchBytes, info.symbol));
}

llvm::Error CudaModule::launch(const Kernel &kernel, int64_t programs,
                               Call::Slots slots, Stream stream,
                               TensorMapCounters *counters) const {
  llvm::SmallVector<void *, 256> parameters;
  for (int64_t &slot : slots)
    parameters.push_back(&slot);
  int64_t first = 0;
  parameters.push_back(&first);

  size_t mapCount = programs > 0 ? kernel.info.tensorMaps.size() : 0;
  // Encoding needs an alignment that a SmallVector loses when it grows, but a
  // launch only copies the bytes.
  llvm::SmallVector<decltype(TensorMap::opaque), 32> maps(mapCount);
  llvm::SmallVector<int64_t, 32> made(mapCount);
  for (size_t index = 0; index < mapCount; ++index) {
    TensorMap map = {};
    TensorMapOutcome outcome =
        encodeTensorMap(site.table, kernel.info.tensorMaps[index], slots, map);
    if (counters)
      ++(counters->*outcome);
    made[index] = outcome == &TensorMapCounters::encoded;
    maps[index] = map.opaque;
    parameters.append({&maps[index], &made[index]});
  }

  while (first < programs) {
    int64_t blocks = std::min(programs - first, site.maxBlocks);
    Status status = site.table.launchKernel(
        kernel.function, blocks, 1, 1, kernel.info.threads, 1, 1,
        kernel.info.scratchBytes, stream, parameters.data(), nullptr);
    if (status != Status::Success)
      return site.table.check(status, "launch " + kernel.info.symbol);
    first += blocks;
  }
  return llvm::Error::success();
}

llvm::Error CudaModule::launch(const Call &call, Stream stream,
                               TensorMapCounters *counters) const {
  ContextScope scope(site.table, site.context);
  if (llvm::Error error = scope.check())
    return error;
  for (const plan::Launch &step : call.getPlan().launches)
    if (llvm::Error error =
            launch(kernels[step.kernel], call.getProgramCount(step),
                   call.pack(step), stream, counters))
      return error;
  return llvm::Error::success();
}
