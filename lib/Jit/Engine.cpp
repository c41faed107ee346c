// From a program's text to loaded kernels, by way of the cache.

#include "Engine.h"

#include "Pipeline.h"
#include "Toolchain.h"
#include "gdn/Runtime/Fork.h"

using namespace gdn;

namespace {
/// A parsed request. All that a cache hit costs is to make one.
struct Job {
  static llvm::Expected<Job> make(const Request &request,
                                  const llvm::SmallBitVector &strided,
                                  const Device *device, ProgramCache &cache) {
    ForkGuard guard;
    auto source = Source::parse(request, strided);
    if (!source)
      return source.takeError();
    auto nvrtcPath = findNvrtc(request.options.target, device);
    if (!nvrtcPath)
      return nvrtcPath.takeError();
    llvm::Expected<Toolchain> toolchain = getToolchain(*nvrtcPath);
    if (!toolchain)
      return toolchain.takeError();
    std::string ir = (*source)->getCanonicalText();
    CompilerOptions options = request.options;
    CacheKey key = makeCacheKey(ir, options, *toolchain);
    // A GPU's entry serves the emulator too, which needs only its PTX.
    if (device && device->isEmulated() && !cache.has(key)) {
      options.isPtxOnly = true;
      key = makeCacheKey(ir, options, *toolchain);
    }
    return Job{std::move(*source), std::move(options), std::move(*nvrtcPath),
               cache.getOptions().dumpFolder, key};
  }

  /// Lowers `source` in place, so it can be called once.
  llvm::Expected<CompiledProgram> operator()() const {
    ForkGuard guard;
    Dump dump(dumpFolder, source->getFunctionName(), options.target, key);
    return runPipeline(*source, options, nvrtcPath, dump);
  }

  std::unique_ptr<Source> source;
  CompilerOptions options;
  /// Found once, so that the NVRTC in the key is the one that compiles.
  std::string nvrtcPath;
  llvm::StringRef dumpFolder;
  CacheKey key;
};
} // namespace

llvm::Expected<ProgramCache::Found> Engine::compile(const Request &request) {
  llvm::Expected<Job> job = Job::make(request, {}, nullptr, cache);
  if (!job)
    return job.takeError();
  return cache.get(job->key, *job);
}

static llvm::Expected<std::shared_ptr<LoadedProgram>>
loadOn(Device &device, const std::shared_ptr<const CompiledProgram> &compiled) {
  // The driver registers fork handlers of its own, which glibc before 2.36 does
  // not allow while a fork waits. And no child can use its parent's GPUs.
  std::optional<ForkGuard> guard;
  if (device.getDLDevice().device_type == kDLCPU)
    guard.emplace();
  auto executable = device.load(compiled->binary);
  if (!executable)
    return executable.takeError();
  return std::make_shared<LoadedProgram>(
      LoadedProgram{compiled, std::move(*executable)});
}

llvm::Expected<Engine::Loaded> Engine::load(const Request &request,
                                            const llvm::SmallBitVector &strided,
                                            Device &device) {
  llvm::Expected<Job> job = Job::make(request, strided, &device, cache);
  if (!job)
    return job.takeError();
  llvm::Expected<ProgramCache::Found> found = cache.get(job->key, *job);
  if (!found)
    return found.takeError();

  auto program =
      loaded.get({job->key, device.getName()},
                 [&]() -> llvm::Expected<std::shared_ptr<LoadedProgram>> {
                   auto first = loadOn(device, found->program);
                   if (first || !found->cameFromDisk)
                     return first;
                   std::string refusal = llvm::toString(first.takeError());
                   found = cache.replace(job->key, refusal, *job);
                   if (!found)
                     return found.takeError();
                   return loadOn(device, found->program);
                 });
  if (!program)
    return program.takeError();
  return Loaded{std::move(*program), found->origin};
}
