// Compiled programs, in memory and on disk. Trouble with the disk costs time,
// never a result.

#ifndef GDN_RUNTIME_CACHE_PROGRAMCACHE_H
#define GDN_RUNTIME_CACHE_PROGRAMCACHE_H

#include "gdn/Runtime/Cache/CacheFolder.h"
#include "gdn/Runtime/Cache/OnceMap.h"

#include <chrono>

namespace gdn {

class ProgramCache {
public:
  using Compile = llvm::function_ref<llvm::Expected<CompiledProgram>()>;

  struct Found {
    std::shared_ptr<const CompiledProgram> program;
    Origin origin = Origin::MemoryCache;
    /// This process did not compile it, whatever `origin` is.
    bool cameFromDisk = false;
  };

  /// `options` has its defaults filled in.
  explicit ProgramCache(JitOptions options)
      : options(std::move(options)), folder(this->options.cacheFolder) {}

  llvm::Expected<Found> get(const CacheKey &key, Compile compile);

  /// Whether `get` would look at an entry, which may yet prove to be damaged.
  bool has(const CacheKey &key);

  /// Compiles again and overwrites an entry that the loader has refused.
  llvm::Expected<Found> replace(const CacheKey &key, llvm::StringRef refusal,
                                Compile compile);

  /// For a hit in a table that sits in front of this cache.
  void countMemoryHit() { count(&CacheCounters::memoryHits); }
  CacheCounters getCounters() const;

  const JitOptions &getOptions() const { return options; }
  const CacheFolder &getFolder() const { return folder; }
  void log(LogLevel level, const llvm::Twine &message) const;

private:
  using Clock = std::chrono::steady_clock;

  llvm::Expected<Found> find(const CacheKey &key, Compile compile,
                             bool isRefused);
  CacheFolder::Lookup read(const CacheKey &key);
  void write(const CacheKey &key, const CompiledProgram &program, bool replace);
  void pruneIfDue();
  void warnOnce(const llvm::Twine &message);
  void count(uint64_t CacheCounters::*counter);

  const JitOptions options;
  const CacheFolder folder;
  OnceMap<CacheKey, const Found> programs;

  /// Guards the rest.
  mutable std::mutex mutex;
  CacheCounters counters;
  std::optional<Clock::time_point> lastPrune;
  bool hasWarned = false;
};

} // namespace gdn

#endif // GDN_RUNTIME_CACHE_PROGRAMCACHE_H
