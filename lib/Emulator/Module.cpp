//===- Module.cpp - Loading PTX and launching its kernels -----------------===//

#include "Decode/KernelBuilder.h"
#include "Machine/AddressSpace.h"
#include "Machine/Block.h"

#include <cfenv>

namespace gdn::emu {
namespace {

/// Gives the thread IEEE arithmetic, whatever rounding or flushing the caller
/// has set.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment &) = delete;
  DefaultFloatEnvironment &operator=(const DefaultFloatEnvironment &) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved;
};

} // namespace

Counters &Counters::operator+=(const Counters &other) {
  globalBytesRead += other.globalBytesRead;
  globalBytesWritten += other.globalBytesWritten;
  for (size_t i = 0; i < globalReadsByWidth.size(); ++i) {
    globalReadsByWidth[i] += other.globalReadsByWidth[i];
    globalWritesByWidth[i] += other.globalWritesByWidth[i];
  }
  tensorCoreFlops += other.tensorCoreFlops;
  bankConflicts += other.bankConflicts;
  barriers += other.barriers;
  warpInstructions += other.warpInstructions;
  warpgroupProducts += other.warpgroupProducts;
  bulkCopies += other.bulkCopies;
  mbarrierPhases += other.mbarrierPhases;
  loadBankConflicts += other.loadBankConflicts;
  return *this;
}

Module::Module(std::unique_ptr<Program> program)
    : program(std::move(program)) {}

Module::~Module() = default;

Expected<std::shared_ptr<const Module>> Module::load(const Device &device,
                                                     StringRef ptx) {
  DefaultFloatEnvironment environment;
  auto program = std::make_unique<Program>();
  program->device = device;
  // NVRTC counts the terminator as part of the text.
  program->text = ptx.rtrim('\0').str();
  Expected<ptx::Module> syntax = ptx::parse(program->text);
  if (!syntax)
    return syntax.takeError();
  if (Error error = decodeModule(*syntax, *program))
    return error;
  return std::shared_ptr<const Module>(new Module(std::move(program)));
}

const Device &Module::getDevice() const { return program->device; }

static Expected<const Kernel &> findKernel(const Program &program,
                                           StringRef name) {
  std::string names;
  for (const Kernel &kernel : program.kernels) {
    if (kernel.info.name == name)
      return kernel;
    names += (names.empty() ? "'" : ", '") + kernel.info.name + "'";
  }
  return makeFault(FaultKind::InvalidLaunch,
                   "the module has no kernel '" + name + "'; it has " +
                       (names.empty() ? "none" : names));
}

Expected<const KernelInfo &> Module::getKernel(StringRef name) const {
  Expected<const Kernel &> kernel = findKernel(*program, name);
  if (!kernel)
    return kernel.takeError();
  return kernel->info;
}

static bool isWithin(Dim3 dim, Dim3 limit) {
  return dim.x >= 1 && dim.y >= 1 && dim.z >= 1 && dim.x <= limit.x &&
         dim.y <= limit.y && dim.z <= limit.z;
}

/// Refuses what the driver refuses.
static Error checkLaunch(const Device &device, const Kernel &kernel,
                         const LaunchConfig &config, void *const *params) {
  auto refuse = [&](const Twine &reason) {
    return makeFault(FaultKind::InvalidLaunch,
                     "cannot launch '" + kernel.info.name + "' on " +
                         device.target + ": " + reason);
  };
  if (!isWithin(config.grid, device.maxGrid))
    return refuse("the grid " + toString(config.grid) +
                  " is not between (1, 1, 1) and " + toString(device.maxGrid));
  if (!isWithin(config.block, device.maxBlock))
    return refuse("the block " + toString(config.block) +
                  " is not between (1, 1, 1) and " + toString(device.maxBlock));
  uint64_t maxThreads =
      std::min(device.maxThreadsPerBlock, warpSize * maxWarpsPerBlock);
  if (kernel.maxThreads)
    maxThreads = std::min(maxThreads, getVolume(*kernel.maxThreads));
  if (getVolume(config.block) > maxThreads)
    return refuse("the block has " + Twine(getVolume(config.block)) +
                  " threads but the limit is " + Twine(maxThreads));
  if (kernel.requiredThreads && *kernel.requiredThreads != config.block)
    return refuse("the block is " + toString(config.block) +
                  " but the kernel requires " +
                  toString(*kernel.requiredThreads));

  uint64_t staticBytes = kernel.info.staticSharedBytes;
  uint64_t requested = staticBytes + std::max(config.dynamicSharedBytes,
                                              config.maxDynamicSharedBytes);
  if (requested > device.maxSharedBytesOptIn)
    return refuse("it asks for " + Twine(requested) +
                  " bytes of shared memory but a block has at most " +
                  Twine(device.maxSharedBytesOptIn));
  uint64_t allowed = config.maxDynamicSharedBytes != 0
                         ? config.maxDynamicSharedBytes
                         : device.maxSharedBytes - staticBytes;
  if (config.dynamicSharedBytes > allowed)
    return refuse("it asks for " + Twine(config.dynamicSharedBytes) +
                  " bytes of dynamic shared memory but may use " +
                  Twine(allowed) +
                  "; opt in to more with MAX_DYNAMIC_SHARED_SIZE_BYTES");

  for (size_t i = 0; i < kernel.paramOffsets.size(); ++i)
    if (!params || !params[i])
      return refuse("parameter " + Twine(i) + " is missing");
  return Error::success();
}

Expected<Counters> Module::launch(StringRef name, const LaunchConfig &config,
                                  void *const *params,
                                  GlobalMemory &memory) const {
  Expected<const Kernel &> kernel = findKernel(*program, name);
  if (!kernel)
    return kernel.takeError();
  if (Error error = checkLaunch(program->device, *kernel, config, params))
    return error;

  DefaultFloatEnvironment environment;
  memory.space->startLaunch();
  Schedule schedule(config.scheduleSeed, config.grid);
  Block block(*program, *kernel, config, params, *memory.space, schedule);
  for (uint64_t i = 0; i < schedule.getNumBlocks(); ++i)
    if (Error error = block.run(schedule.getNextBlock()))
      return error;
  return block.counters;
}

} // namespace gdn::emu
