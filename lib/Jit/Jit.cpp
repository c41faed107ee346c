// gdn::Jit: chooses a device, and hands the text to the Engine.

#include "Options.h"
#include "Pipeline.h"
#include "ProgramImpl.h"
#include "Toolchain.h"
#include "gdn/Runtime/Cuda/Driver.h"
#include "gdn/Runtime/Fork.h"
#include "gdn/Signature/Description.h"

#include "llvm/ADT/StringExtras.h"

using namespace gdn;

namespace {
class Stopwatch {
public:
  double getMilliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start)
        .count();
  }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};
} // namespace

class LLVM_LIBRARY_VISIBILITY Jit::Impl {
public:
  explicit Impl(JitOptions options)
      : engine(std::make_shared<Engine>(std::move(options))) {}

  static Impl &of(const Jit &jit) { return *jit.impl; }

  ProgramCache &getCache() const { return engine->getCache(); }

  llvm::Expected<Program> compile(std::string_view text,
                                  const CompileOptions &options);

  llvm::Expected<Program> compile(const signature::Description &op,
                                  const CompileOptions &options) {
    Stopwatch watch;
    std::optional<CompileInfo> info;
    auto known =
        operators.get({op, options.device, options.schedule},
                      [&]() -> llvm::Expected<std::shared_ptr<Program::Impl>> {
                        llvm::Expected<Program> program =
                            compile(op.toIR(), options);
                        if (!program)
                          return program.takeError();
                        info = program->info;
                        return program->impl;
                      });
    if (!known)
      return known.takeError();
    if (info)
      return Program(std::move(*known), *info);
    getCache().countMemoryHit();
    return Program(std::move(*known),
                   {Origin::MemoryCache, watch.getMilliseconds()});
  }

  llvm::Expected<Precompiled> precompile(std::string_view text,
                                         std::string_view targetName,
                                         const CompileOptions &options);

  llvm::Expected<size_t> getSlotBytes(std::string text,
                                      const CompileOptions &options) {
    auto device = getDevice(options.device);
    if (!device)
      return device.takeError();
    ForkGuard guard;
    return findSlotBytes(
        {std::move(text), options.fileName,
         resolveCompilerOptions((*device)->getTarget(), options.schedule)});
  }

private:
  llvm::Expected<std::shared_ptr<Device>> chooseDevice() const;
  llvm::Expected<std::shared_ptr<Device>> getDevice(const std::string &name) {
    return devices.get(name, [&] {
      return name == "auto" ? chooseDevice() : Device::get(name);
    });
  }

  std::shared_ptr<Engine> engine;
  /// By the names that callers use.
  OnceMap<std::string, Device> devices;
  /// By description, device and schedule.
  OnceMap<std::tuple<signature::Description, std::string, std::string>,
          Program::Impl>
      operators;
};

llvm::Expected<std::shared_ptr<Device>> Jit::Impl::chooseDevice() const {
  llvm::Expected<const cuda::Driver &> driver = cuda::Driver::get();
  // Where there is no GPU, asking for the first one tells why.
  int count = driver ? std::max(driver->deviceCount, 1) : 1;
  llvm::consumeError(driver.takeError());

  std::vector<std::string> obstacles;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    auto gpu = Device::get("cuda:" + std::to_string(ordinal));
    if (!gpu) {
      obstacles.push_back(llvm::toString(gpu.takeError()));
      continue;
    }
    llvm::Error error = findNvrtc((*gpu)->getTarget(), gpu->get()).takeError();
    if (!error)
      return gpu;
    // The other GPUs have the same driver.
    obstacles.push_back(llvm::toString(std::move(error)));
    break;
  }
  getCache().log(cuda::Driver::isInstalled() ? LogLevel::Warning
                                             : LogLevel::Info,
                 "using the CPU: " + llvm::join(obstacles, "; "));
  return Device::get("cpu");
}

llvm::Expected<Program> Jit::Impl::compile(std::string_view text,
                                           const CompileOptions &options) {
  auto device = getDevice(options.device);
  if (!device)
    return device.takeError();

  Stopwatch watch;
  Request request{
      std::string(text), options.fileName,
      resolveCompilerOptions((*device)->getTarget(), options.schedule)};
  llvm::Expected<Engine::Loaded> loaded = engine->load(request, {}, **device);
  if (!loaded)
    return loaded.takeError();
  return Program(std::make_shared<Program::Impl>(engine, std::move(request),
                                                 *device, loaded->program),
                 {loaded->origin, watch.getMilliseconds()});
}

llvm::Expected<Precompiled>
Jit::Impl::precompile(std::string_view text, std::string_view targetName,
                      const CompileOptions &options) {
  Stopwatch watch;
  llvm::Expected<Target> target = [&] {
    ForkGuard guard;
    return Target::parse(targetName);
  }();
  if (!target)
    return withKind(ErrorKind::InvalidArgument, target.takeError());
  llvm::Expected<ProgramCache::Found> found =
      engine->compile({std::string(text), options.fileName,
                       resolveCompilerOptions(*target, options.schedule)});
  if (!found)
    return found.takeError();
  const Binary &binary = found->program->binary;
  return Precompiled{
      binary.code, binary.ptx, {found->origin, watch.getMilliseconds()}};
}

//===----------------------------------------------------------------------===//
// The API's edge
//===----------------------------------------------------------------------===//

Jit::Jit() : Jit(JitOptions()) {}

Jit::Jit(JitOptions options)
    : impl(std::make_shared<Impl>(
          valueOrThrow(resolveOptions(std::move(options))))) {}

Program Jit::compile(std::string_view ir, const CompileOptions &options) const {
  return valueOrThrow(impl->compile(ir, options));
}

Program signature::compile(const Jit &jit, const Description &description,
                           const CompileOptions &options) {
  return valueOrThrow(Jit::Impl::of(jit).compile(description, options));
}

size_t signature::getSlotBytes(const Jit &jit, const Description &description,
                               const CompileOptions &options) {
  return valueOrThrow(
      Jit::Impl::of(jit).getSlotBytes(description.toIR(), options));
}

Precompiled Jit::precompile(std::string_view ir, std::string_view target,
                            const CompileOptions &options) const {
  return valueOrThrow(impl->precompile(ir, target, options));
}

const JitOptions &Jit::getOptions() const {
  return impl->getCache().getOptions();
}

CacheCounters Jit::getCacheCounters() const {
  return impl->getCache().getCounters();
}

std::vector<CacheEntry> Jit::listCache() const {
  return valueOrThrow(impl->getCache().getFolder().list());
}

std::vector<CacheEntry> Jit::verifyCache() const {
  std::vector<CacheEntry> entries = listCache();
  std::erase_if(entries,
                [](const CacheEntry &entry) { return entry.problem.empty(); });
  return entries;
}

size_t Jit::clearCache() const {
  return valueOrThrow(impl->getCache().getFolder().clear());
}
