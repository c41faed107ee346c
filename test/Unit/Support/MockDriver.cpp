// A libcuda.so.1 for machines with no GPU. MockDriver.h says how to use it.

#include "MockDriver.h"

#include "gdn/Runtime/Cache/CacheFolder.h"
#include "gdn/Runtime/Cuda/EmulatedDriver.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

using namespace gdn;
using namespace gdn::cuda;
using Clock = std::chrono::steady_clock;

#define EXPORT extern "C" __attribute__((visibility("default")))

// The compiler holds each definition below to the table's prototype.
#define DECLARE(member, symbol, parameters) EXPORT Status symbol parameters;
GDN_CUDA_LAUNCH_FUNCTIONS(DECLARE)
GDN_CUDA_OPTIONAL_FUNCTIONS(DECLARE)
GDN_CUDA_DEVICE_FUNCTIONS(DECLARE)

EXPORT test::MockLog gdnMockLog;
test::MockLog gdnMockLog;

namespace {
struct Gpu {
  int capability;
  emu::Device device;
};

struct State {
  /// The one that called cuInit.
  pid_t process = 0;
  std::vector<Gpu> gpus;
  /// Sizes by address.
  std::map<void *, size_t> allocations;
  /// The GPU that each module and function belongs to.
  std::map<const void *, const Gpu *> owners;
};
} // namespace

static constexpr size_t kMemoryBytes = size_t(16) << 30;
static std::mutex mutex;
static State &state = *new State;
/// A thread's stack of contexts, whose bottom stays null.
static thread_local std::array<Gpu *, 8> contexts;
static thread_local size_t depth = 0;
static thread_local CaptureMode captureMode = CaptureMode::Global;
static const LaunchTable &emulated = getEmulatedTable();

static llvm::StringRef getVariable(const char *name, const char *fallback) {
  const char *value = std::getenv(name);
  return value ? value : fallback;
}

static unsigned getMaxBlocks() {
  return std::stoi(getVariable("GDN_MOCK_MAX_BLOCKS", "2147483647").str());
}

static Gpu *getCurrent() { return contexts[depth]; }

/// Calls `body` with the lock held, if the thread has a context.
static Status inContext(llvm::function_ref<Status()> body) {
  std::lock_guard lock(mutex);
  if (!getCurrent())
    return Status::InvalidContext;
  ContextScope scope(emulated, asContext(getCurrent()->device));
  return body();
}

/// The same, for what a graph's replay would not repeat.
static Status outsideGraphs(llvm::function_ref<Status()> body) {
  return inContext([&] {
    if (!gdnMockLog.isCapturing || captureMode == CaptureMode::Relaxed)
      return body();
    ++gdnMockLog.brokenCaptures;
    return Status::CaptureUnsupported;
  });
}

/// Opens the memory to the host until the result is destroyed.
static auto openMemory() {
  auto protect = [](int access) {
    for (auto [data, bytes] : state.allocations)
      mprotect(data, bytes, access);
  };
  protect(PROT_READ | PROT_WRITE);
  return llvm::scope_exit([protect] { protect(PROT_NONE); });
}

static Status copy(void *to, const void *from, size_t bytes, Address address) {
  return outsideGraphs([&] {
    ++gdnMockLog.blockingCalls;
    if (llvm::none_of(state.allocations, [&](auto allocation) {
          auto start = std::bit_cast<Address>(allocation.first);
          return start <= address &&
                 address + bytes <= start + allocation.second;
        }))
      return Status::InvalidValue;
    auto open = openMemory();
    std::memcpy(to, from, bytes);
    return Status::Success;
  });
}

static std::optional<CompiledProgram> findProgram(const char *cubin) {
  CacheFolder folder(getVariable("GDN_CACHE_DIR", "").str());
  for (const CacheEntry &entry : llvm::cantFail(folder.list())) {
    CacheKey key;
    llvm::copy(llvm::fromHex(llvm::sys::path::stem(entry.path)), key.begin());
    std::optional<CompiledProgram> program = folder.read(key).program;
    if (!program)
      continue;
    // The cubin's length is unknown, so stop at the first difference.
    const std::string &code = program->binary.code;
    if (!code.empty() &&
        std::mismatch(code.begin(), code.end(), cubin).first == code.end())
      return program;
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Devices and contexts
//===----------------------------------------------------------------------===//

Status cuInit(unsigned) {
  if (int error = std::stoi(getVariable("GDN_MOCK_INIT_ERROR", "0").str()))
    return static_cast<Status>(error);
  std::lock_guard lock(mutex);
  if (!state.gpus.empty())
    return Status::Success;
  state.process = getpid();
  for (llvm::StringRef item :
       llvm::split(getVariable("GDN_MOCK_GPUS", "80"), ',')) {
    int capability = 0;
    if (item.getAsInteger(10, capability))
      continue;
    std::string model = "sm_80";
    for (const Target &target : Target::getCudaTargets())
      if (target.capability <= capability && capability != 88)
        model = target.name;
    state.gpus.push_back({capability, llvm::cantFail(emu::Device::get(model))});
  }
  return state.gpus.empty() ? Status::NoDevice : Status::Success;
}

Status cuDriverGetVersion(int *version) {
  *version = std::stoi(getVariable("GDN_MOCK_VERSION", "13000").str());
  return Status::Success;
}

Status cuGetErrorName(Status status, const char **name) {
  return emulated.getErrorName(status, name);
}

Status cuGetErrorString(Status status, const char **text) {
  return emulated.getErrorString(status, text);
}

Status cuDeviceGetCount(int *count) {
  *count = static_cast<int>(state.gpus.size());
  return Status::Success;
}

/// Handles differ from ordinals, so that one cannot pass for the other.
static constexpr int kFirstHandle = 100;

static Gpu &getGpu(int handle) { return state.gpus.at(handle - kFirstHandle); }

Status cuDeviceGet(int *handle, int ordinal) {
  *handle = kFirstHandle + ordinal;
  return ordinal < std::ssize(state.gpus) ? Status::Success
                                          : Status::InvalidValue;
}

Status cuDeviceGetName(char *name, int bytes, int handle) {
  std::snprintf(name, bytes, "Mock GPU %d", getGpu(handle).capability);
  return Status::Success;
}

Status cuDeviceGetAttribute(int *value, DeviceAttribute attribute, int handle) {
  const Gpu &gpu = getGpu(handle);
  *value =
      std::map<DeviceAttribute, int>{
          {DeviceAttribute::MaxGridX, getMaxBlocks()},
          {DeviceAttribute::Multiprocessors, 4},
          {DeviceAttribute::CapabilityMajor, gpu.capability / 10},
          {DeviceAttribute::CapabilityMinor, gpu.capability % 10},
          {DeviceAttribute::MaxSharedBytesOptIn,
           gpu.device.maxSharedBytesOptIn}}
          .at(attribute);
  return Status::Success;
}

Status cuDeviceTotalMem_v2(size_t *bytes, int) {
  *bytes = kMemoryBytes;
  return static_cast<Status>(
      std::stoi(getVariable("GDN_MOCK_DESCRIBE_ERROR", "0").str()));
}

Status cuDevicePrimaryCtxRetain(Context *context, int handle) {
  *context = asContext(getGpu(handle).device);
  return Status::Success;
}

Status cuCtxPushCurrent_v2(Context context) {
  std::lock_guard lock(mutex);
  if (state.process != getpid())
    return Status::NotInitialized;
  auto gpu = llvm::find_if(
      state.gpus, [&](Gpu &gpu) { return asContext(gpu.device) == context; });
  if (gpu == state.gpus.end())
    return Status::InvalidContext;
  contexts.at(++depth) = &*gpu;
  ++gdnMockLog.contexts;
  return Status::Success;
}

Status cuCtxPopCurrent_v2(Context *context) {
  std::lock_guard lock(mutex);
  if (!getCurrent())
    return Status::InvalidContext;
  *context = asContext(contexts[depth--]->device);
  --gdnMockLog.contexts;
  return Status::Success;
}

Status cuThreadExchangeStreamCaptureMode(CaptureMode *mode) {
  return inContext([&] {
    std::swap(*mode, captureMode);
    return Status::Success;
  });
}

Status cuCtxSynchronize() {
  return outsideGraphs([] {
    ++gdnMockLog.blockingCalls;
    return Status::Success;
  });
}

//===----------------------------------------------------------------------===//
// Memory and events
//===----------------------------------------------------------------------===//

Status cuMemAlloc_v2(Address *address, size_t bytes) {
  return outsideGraphs([&] {
    ++gdnMockLog.blockingCalls;
    if (bytes == 0)
      return Status::InvalidValue;
    void *data =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
      return Status::OutOfMemory;
    state.allocations[data] = bytes;
    *address = std::bit_cast<Address>(data);
    return Status::Success;
  });
}

Status cuMemFree_v2(Address address) {
  return outsideGraphs([&] {
    ++gdnMockLog.blockingCalls;
    auto allocation = state.allocations.extract(std::bit_cast<void *>(address));
    if (!allocation)
      return Status::InvalidValue;
    munmap(allocation.key(), allocation.mapped());
    return Status::Success;
  });
}

Status cuMemcpyHtoD_v2(Address to, const void *from, size_t bytes) {
  return copy(std::bit_cast<void *>(to), from, bytes, to);
}

Status cuMemcpyDtoH_v2(void *to, Address from, size_t bytes) {
  return copy(to, std::bit_cast<void *>(from), bytes, from);
}

static Clock::time_point *getTime(Event event) {
  return reinterpret_cast<Clock::time_point *>(event);
}

Status cuEventCreate(Event *event, unsigned) {
  return inContext([&] {
    *event = reinterpret_cast<Event>(new Clock::time_point);
    return Status::Success;
  });
}

Status cuEventDestroy_v2(Event event) {
  delete getTime(event);
  return Status::Success;
}

Status cuEventRecord(Event event, Stream) {
  *getTime(event) = Clock::now();
  return Status::Success;
}

Status cuEventSynchronize(Event) { return cuCtxSynchronize(); }

Status cuEventElapsedTime(float *milliseconds, Event start, Event stop) {
  *milliseconds =
      std::chrono::duration<float, std::milli>(*getTime(stop) - *getTime(start))
          .count();
  return Status::Success;
}

//===----------------------------------------------------------------------===//
// Modules and launches
//===----------------------------------------------------------------------===//

Status cuModuleLoadDataEx(Module *module, const void *image, unsigned count,
                          JitOption *options, void **values) {
  return outsideGraphs([&] {
    if (gdnMockLog.loadsToRefuse > 0) {
      --gdnMockLog.loadsToRefuse;
      return Status::InvalidImage;
    }
    std::optional<CompiledProgram> program;
    if (std::memcmp(image, "\177ELF", 4) == 0) {
      program = findProgram(static_cast<const char *>(image));
      if (!program)
        return Status::InvalidImage;
      int built = llvm::cantFail(Target::parse(program->target)).capability;
      int own = getCurrent()->capability;
      if (built / 10 != own / 10 || built > own)
        return Status::NoBinaryForGpu;
      image = program->binary.ptx.c_str();
    }
    ++(program ? gdnMockLog.cubinLoads : gdnMockLog.ptxLoads);
    Status status = emulated.loadModule(module, image, count, options, values);
    state.owners[*module] = getCurrent();
    return status;
  });
}

Status cuModuleUnload(Module module) {
  return inContext([&] {
    ++gdnMockLog.unloads;
    return emulated.unloadModule(module);
  });
}

Status cuModuleGetFunction(Function *function, Module module,
                           const char *name) {
  // With lazy loading, this is where a kernel reaches the GPU.
  return outsideGraphs([&] {
    Status status = emulated.getFunction(function, module, name);
    state.owners[*function] = state.owners[module];
    return status;
  });
}

Status cuFuncSetAttribute(Function function, FunctionAttribute attribute,
                          int value) {
  return emulated.setFunctionAttribute(function, attribute, value);
}

Status cuTensorMapEncodeTiled(TensorMap *map, TensorMapType type, uint32_t rank,
                              void *address, const uint64_t *sizes,
                              const uint64_t *strides, const uint32_t *box,
                              const uint32_t *elementStrides,
                              TensorMapInterleave interleave,
                              TensorMapSwizzle swizzle,
                              TensorMapPromotion promotion,
                              TensorMapFill fill) {
  return inContext([&] {
    Status status = emulated.encodeTensorMap(
        map, type, rank, address, sizes, strides, box, elementStrides,
        interleave, swizzle, promotion, fill);
    gdnMockLog.tensorMaps += status == Status::Success;
    return status;
  });
}

Status cuLaunchKernel(Function function, unsigned gridX, unsigned gridY,
                      unsigned gridZ, unsigned blockX, unsigned blockY,
                      unsigned blockZ, unsigned sharedBytes, Stream stream,
                      void **parameters, void **extra) {
  return inContext([&] {
    if (state.owners[function] != getCurrent())
      return Status::InvalidContext;
    if (gdnMockLog.isCapturing && !stream) {
      ++gdnMockLog.brokenCaptures;
      return Status::CaptureImplicit;
    }
    if (gridX > getMaxBlocks())
      return Status::InvalidValue;
    ++gdnMockLog.launches;
    gdnMockLog.lastStream = stream;

    EmulatedStream queue;
    for (auto [data, bytes] : state.allocations)
      queue.memory.addBuffer("an allocation", data, bytes,
                             emu::BufferKind::ReadWrite);
    auto open = openMemory();
    Status status = emulated.launchKernel(function, gridX, gridY, gridZ, blockX,
                                          blockY, blockZ, sharedBytes,
                                          queue.asStream(), parameters, extra);
    if (!queue.fault.empty())
      std::fprintf(stderr, "mock driver: %s\n", queue.fault.c_str());
    return status;
  });
}
