// The PTX emulator behind the driver's table.

#include "gdn/Runtime/Cuda/EmulatedDriver.h"

#include <cstdio>
#include <list>

using namespace gdn;
using namespace gdn::cuda;

namespace {
struct EmulatedFunction {
  const emu::Module &module;
  const emu::KernelInfo &info;
  uint32_t maxDynamicSharedBytes = 0;
};

struct EmulatedModule {
  std::shared_ptr<const emu::Module> module;
  std::list<EmulatedFunction> functions;
};

struct StatusText {
  Status status;
  const char *name, *text;
};
} // namespace

static constexpr std::array<StatusText, 5> kStatusTexts = {{
    {Status::InvalidValue, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {Status::InvalidContext, "CUDA_ERROR_INVALID_CONTEXT", "wrong context"},
    {Status::InvalidPtx, "CUDA_ERROR_INVALID_PTX", "the PTX was refused"},
    {Status::NotFound, "CUDA_ERROR_NOT_FOUND", "no such symbol"},
    {Status::LaunchFailed, "CUDA_ERROR_LAUNCH_FAILED", "the kernel faulted"},
}};

/// The top of a thread's stack of contexts, which is all that it needs: no
/// ContextScope nests within one for another device. These have no destructor,
/// so programs may be destroyed after the thread's other objects.
static thread_local emu::Device *current = nullptr;
static thread_local int depth = 0;

/// Why the thread's last tensor map was refused, until somebody asks.
static thread_local std::array<char, 256> refusal;
static thread_local bool hasRefusal = false;

template <const char *StatusText::*Field>
static Status describe(Status status, const char **text) {
  const auto *known = llvm::find_if(
      kStatusTexts, [&](const StatusText &t) { return t.status == status; });
  *text = known == kStatusTexts.end() ? nullptr : known->*Field;
  return *text ? Status::Success : Status::InvalidValue;
}

static Status getErrorString(Status status, const char **text) {
  if (!std::exchange(hasRefusal, false) || status != Status::InvalidValue)
    return describe<&StatusText::text>(status, text);
  *text = refusal.data();
  return Status::Success;
}

static Status pushContext(Context context) {
  if (depth > 0 && context != asContext(*current))
    return Status::InvalidContext;
  current = reinterpret_cast<emu::Device *>(context);
  hasRefusal = false;
  ++depth;
  return Status::Success;
}

static Status popContext(Context *context) {
  if (depth == 0)
    return Status::InvalidContext;
  *context = asContext(*current);
  --depth;
  return Status::Success;
}

static void writeErrorLog(const std::string &text,
                          llvm::ArrayRef<JitOption> options, void **values) {
  const JitOption *log = llvm::find(options, JitOption::ErrorLog);
  const JitOption *bytes = llvm::find(options, JitOption::ErrorLogBytes);
  if (log != options.end() && bytes != options.end())
    std::snprintf(static_cast<char *>(values[log - options.begin()]),
                  reinterpret_cast<size_t>(values[bytes - options.begin()]),
                  "%s", text.c_str());
}

static Status loadModule(Module *handle, const void *image, unsigned count,
                         JitOption *options, void **values) {
  if (depth == 0)
    return Status::InvalidContext;
  auto module = emu::Module::load(*current, static_cast<const char *>(image));
  if (!module) {
    writeErrorLog(llvm::toString(module.takeError()), {options, count}, values);
    return Status::InvalidPtx;
  }
  *handle = reinterpret_cast<Module>(new EmulatedModule{std::move(*module)});
  return Status::Success;
}

static Status unloadModule(Module handle) {
  delete reinterpret_cast<EmulatedModule *>(handle);
  return Status::Success;
}

static Status getFunction(Function *function, Module handle, const char *name) {
  auto &loaded = *reinterpret_cast<EmulatedModule *>(handle);
  llvm::Expected<const emu::KernelInfo &> info = loaded.module->getKernel(name);
  if (!info) {
    llvm::consumeError(info.takeError());
    return Status::NotFound;
  }
  loaded.functions.push_back({*loaded.module, *info});
  *function = reinterpret_cast<Function>(&loaded.functions.back());
  return Status::Success;
}

static Status setFunctionAttribute(Function handle, FunctionAttribute attribute,
                                   int value) {
  auto &function = *reinterpret_cast<EmulatedFunction *>(handle);
  if (attribute != FunctionAttribute::MaxDynamicSharedBytes || value < 0 ||
      value + function.info.staticSharedBytes >
          function.module.getDevice().maxSharedBytesOptIn)
    return Status::InvalidValue;
  function.maxDynamicSharedBytes = value;
  return Status::Success;
}

static Status launchKernel(Function handle, unsigned gridX, unsigned gridY,
                           unsigned gridZ, unsigned blockX, unsigned blockY,
                           unsigned blockZ, unsigned sharedBytes,
                           Stream streamHandle, void **parameters,
                           void **extra) {
  if (depth == 0)
    return Status::InvalidContext;
  if (!streamHandle || extra)
    return Status::InvalidValue;
  auto &function = *reinterpret_cast<EmulatedFunction *>(handle);
  auto &stream = *reinterpret_cast<EmulatedStream *>(streamHandle);
  llvm::Expected<emu::Counters> counters = function.module.launch(
      function.info.name,
      {.grid = {gridX, gridY, gridZ},
       .block = {blockX, blockY, blockZ},
       .dynamicSharedBytes = sharedBytes,
       .maxDynamicSharedBytes = function.maxDynamicSharedBytes,
       .scheduleSeed = stream.seed},
      parameters, stream.memory);
  if (!counters) {
    stream.fault = llvm::toString(counters.takeError());
    return Status::LaunchFailed;
  }
  ++stream.launches;
  stream.counters += *counters;
  return Status::Success;
}

static Status
encodeTensorMap(TensorMap *map, TensorMapType type, uint32_t rank,
                void *address, const uint64_t *sizes, const uint64_t *strides,
                const uint32_t *box, const uint32_t *elementStrides,
                TensorMapInterleave interleave, TensorMapSwizzle swizzle,
                TensorMapPromotion promotion, TensorMapFill fill) {
  if (depth == 0)
    return Status::InvalidContext;
  llvm::Error error = emu::encodeTensorMap(
      *current,
      {static_cast<int>(type), rank, address, sizes, strides, box,
       elementStrides, static_cast<int>(interleave), static_cast<int>(swizzle),
       static_cast<int>(promotion), static_cast<int>(fill)},
      map);
  hasRefusal = static_cast<bool>(error);
  if (!hasRefusal)
    return Status::Success;
  std::snprintf(refusal.data(), refusal.size(), "%s",
                llvm::toString(std::move(error)).c_str());
  return Status::InvalidValue;
}

const LaunchTable &cuda::getEmulatedTable() {
  static constexpr LaunchTable kTable = {
      .getErrorName = describe<&StatusText::name>,
      .getErrorString = getErrorString,
      .pushContext = pushContext,
      .popContext = popContext,
      .loadModule = loadModule,
      .unloadModule = unloadModule,
      .getFunction = getFunction,
      .setFunctionAttribute = setFunctionAttribute,
      .launchKernel = launchKernel,
      .encodeTensorMap = encodeTensorMap};
  return kTable;
}
