// Reading and writing the files that the command line names.

#ifndef GDN_LIB_TOOLS_CLI_FILES_H
#define GDN_LIB_TOOLS_CLI_FILES_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace gdn::cli {

/// Throws `error` as bad input, with `culprit` before its message. Running out
/// of memory is nobody's bad input, and is thrown as that.
[[noreturn]] void blame(const llvm::Twine &culprit, llvm::Error error);

template <typename T>
T valueOrBlame(const llvm::Twine &culprit, llvm::Expected<T> value) {
  if (!value)
    blame(culprit, value.takeError());
  return std::move(*value);
}

/// "-" is stdin.
std::unique_ptr<llvm::MemoryBuffer> readFile(const std::string &path);
/// In UTF-8 and without a byte-order mark. The file may be in UTF-16 with one.
std::string readText(const std::string &path);

/// A file that is replaced whole or not at all.
class OutputFile {
public:
  /// Finds out now, before any work is spent, whether `path` can be written and
  /// is none of the files that are read.
  OutputFile(std::string path, llvm::ArrayRef<std::string> inputPaths);

  void write(llvm::function_ref<llvm::Error(llvm::raw_ostream &)> fill) const;

private:
  std::string path;
  /// With symbolic links followed, so that they stay links.
  std::string target;
  /// A device or a pipe, which must not be renamed over.
  bool isStream = false;
};

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_FILES_H
