// The files of the program cache.
//
// An entry is one file, "<key>.gdn", that never changes once it has that name.
// There is no lock and no index, so any number of processes on any number of
// hosts may share a folder, and any of them may die at any time.

#ifndef GDN_RUNTIME_CACHE_CACHEFOLDER_H
#define GDN_RUNTIME_CACHE_CACHEFOLDER_H

#include "gdn/Runtime/Cache/Entry.h"

namespace gdn {

class CacheFolder {
public:
  /// Touches nothing; the first write makes the folder.
  explicit CacheFolder(std::string path) : path(std::move(path)) {}

  std::string getPath(const CacheKey &key) const;

  struct Lookup {
    std::optional<CompiledProgram> program;
    /// Why there is no program. Empty if there is simply no such file.
    std::string problem;
    /// Something of no use has the entry's name, and must be replaced.
    bool isDamaged = false;
  };
  Lookup read(const CacheKey &key) const;

  /// Marks an entry as used, if it can.
  void touch(const CacheKey &key) const;

  /// An entry that is already there stays, unless `replace` is set.
  llvm::Error write(const CacheKey &key, llvm::StringRef bytes,
                    bool replace) const;

  /// Deletes the entries that were used longest ago until the rest fit the
  /// bound, and what dead writers left.
  llvm::Error prune(uint64_t boundBytes) const;

  /// Reads and checks every entry. The most recently used comes first.
  llvm::Expected<std::vector<CacheEntry>> list() const;

  /// Returns the number of entries that it deleted.
  llvm::Expected<size_t> clear() const;

private:
  std::string path;
};

} // namespace gdn

#endif // GDN_RUNTIME_CACHE_CACHEFOLDER_H
