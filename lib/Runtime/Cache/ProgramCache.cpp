// When the cache reads, writes and prunes, and what it says about it.

#include "gdn/Runtime/Cache/ProgramCache.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"

using namespace gdn;
using llvm::formatv;

/// Pruning lists the whole folder, which is slow on a network file system.
static constexpr std::chrono::minutes kPruneInterval{5};

void ProgramCache::log(LogLevel level, const llvm::Twine &message) const {
  if (options.log)
    options.log(level, message.str());
}

void ProgramCache::warnOnce(const llvm::Twine &message) {
  {
    ForkSafeLock lock(mutex);
    if (std::exchange(hasWarned, true))
      return;
  }
  log(LogLevel::Warning, "programs are kept in memory only: " + message);
}

void ProgramCache::count(uint64_t CacheCounters::*counter) {
  ForkSafeLock lock(mutex);
  ++(counters.*counter);
}

CacheCounters ProgramCache::getCounters() const {
  ForkSafeLock lock(mutex);
  return counters;
}

CacheFolder::Lookup ProgramCache::read(const CacheKey &key) {
  const char *obstacle = nullptr;
  if (options.cacheMode == CacheMode::Off)
    obstacle = "the disk cache is off";
  else if (options.cacheFolder.empty())
    obstacle = "there is no cache folder";
  if (obstacle) {
    log(LogLevel::Info, formatv("cache miss: {0}", obstacle));
    return {};
  }

  CacheFolder::Lookup lookup = folder.read(key);
  if (!lookup.problem.empty()) {
    count(&CacheCounters::diskFailures);
    log(LogLevel::Warning, formatv("cache miss: cannot use {0}: {1}",
                                   folder.getPath(key), lookup.problem));
  } else if (!lookup.program) {
    log(LogLevel::Info, "cache miss: there is no " + folder.getPath(key));
  } else if (!options.dumpFolder.empty()) {
    log(LogLevel::Info, "cache miss: the stages must run to be dumped");
    lookup.program.reset();
  } else if (options.cacheMode == CacheMode::ReadWrite) {
    folder.touch(key);
  }
  return lookup;
}

void ProgramCache::write(const CacheKey &key, const CompiledProgram &program,
                         bool replace) {
  if (options.cacheMode != CacheMode::ReadWrite)
    return;
  if (options.cacheFolder.empty())
    return warnOnce("none of GDN_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  std::string bytes = encodeEntry(key, program);
  if (bytes.size() > options.cacheBoundBytes)
    return log(LogLevel::Info,
               formatv("not storing '{0}': its {1} bytes exceed the cache's "
                       "bound of {2}",
                       program.plan.name, bytes.size(),
                       options.cacheBoundBytes));
  if (llvm::Error error = folder.write(key, bytes, replace)) {
    count(&CacheCounters::diskFailures);
    return warnOnce(llvm::toString(std::move(error)));
  }
  count(&CacheCounters::diskWrites);
  pruneIfDue();
}

void ProgramCache::pruneIfDue() {
  {
    ForkSafeLock lock(mutex);
    if (lastPrune && Clock::now() - *lastPrune < kPruneInterval)
      return;
    lastPrune = Clock::now();
  }
  if (llvm::Error error = folder.prune(options.cacheBoundBytes))
    log(LogLevel::Warning,
        "the cache is not pruned: " + llvm::toString(std::move(error)));
}

llvm::Expected<ProgramCache::Found>
ProgramCache::find(const CacheKey &key, Compile compile, bool isRefused) {
  Origin origin = Origin::MemoryCache;
  auto fetch = [&]() -> llvm::Expected<std::shared_ptr<Found>> {
    CacheFolder::Lookup lookup =
        isRefused ? CacheFolder::Lookup{.isDamaged = true} : read(key);
    origin = lookup.program ? Origin::DiskCache : Origin::Compiled;
    if (!lookup.program) {
      if (llvm::Error error = compile().moveInto(lookup.program))
        return error;
      // We go on with what is in memory: another host may delete or replace
      // the file at once, and NFS may not even show us our own.
      write(key, *lookup.program, lookup.isDamaged);
    }
    return std::make_shared<Found>(
        Found{std::make_shared<CompiledProgram>(std::move(*lookup.program)),
              origin, origin == Origin::DiskCache});
  };
  llvm::Expected<std::shared_ptr<const Found>> found = programs.get(key, fetch);
  if (!found)
    return found.takeError();
  count(origin == Origin::Compiled    ? &CacheCounters::compiles
        : origin == Origin::DiskCache ? &CacheCounters::diskHits
                                      : &CacheCounters::memoryHits);
  return Found{(*found)->program, origin, (*found)->cameFromDisk};
}

llvm::Expected<ProgramCache::Found> ProgramCache::get(const CacheKey &key,
                                                      Compile compile) {
  return find(key, compile, /*isRefused=*/false);
}

bool ProgramCache::has(const CacheKey &key) {
  return programs.has(key) ||
         (options.cacheMode != CacheMode::Off && !options.cacheFolder.empty() &&
          llvm::sys::fs::exists(folder.getPath(key)));
}

llvm::Expected<ProgramCache::Found>
ProgramCache::replace(const CacheKey &key, llvm::StringRef refusal,
                      Compile compile) {
  count(&CacheCounters::diskFailures);
  log(LogLevel::Warning, formatv("cache miss: the loader refused {0}: {1}",
                                 folder.getPath(key), refusal));
  programs.erase(key);
  return find(key, compile, /*isRefused=*/true);
}
