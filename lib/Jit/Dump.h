// Saves the text of each stage of one compile.

#ifndef GDN_LIB_JIT_DUMP_H
#define GDN_LIB_JIT_DUMP_H

#include "gdn/Runtime/Cache/Key.h"

#include "mlir/Pass/PassManager.h"

namespace gdn {

class Dump {
public:
  /// Files go to "<root>/<function>-<target>-<start of the key>". With an empty
  /// `root`, nothing is saved.
  Dump(llvm::StringRef root, llvm::StringRef function, const Target &target,
       const CacheKey &key);

  bool isOn() const { return !folder.empty(); }

  /// Files are numbered in the order that they are saved.
  void save(const llvm::Twine &name, llvm::StringRef text);
  void save(const llvm::Twine &name, mlir::Operation *op);
  /// Saves a text unless it could not be made, which the compile will report.
  void saveIfMade(const llvm::Twine &name, llvm::Expected<std::string> text);
  void saveAfterEachPass(mlir::PassManager &passes);

  /// The first failure to write.
  llvm::Error check() const;

private:
  std::string folder;
  std::string problem;
  int count = 0;
};

} // namespace gdn

#endif // GDN_LIB_JIT_DUMP_H
