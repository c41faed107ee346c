// A program's text, and its IR for what needs more than running it.

#ifndef GDN_LIB_TOOLS_CLI_PROGRAMTEXT_H
#define GDN_LIB_TOOLS_CLI_PROGRAMTEXT_H

#include "gdn/Jit.h"
#include "gdn/Reference/Reference.h"

namespace gdn::cli {

class ProgramText {
public:
  ProgramText(std::string name, std::string text);
  /// "-" is stdin.
  static ProgramText read(const std::string &path);
  ~ProgramText();

  const std::string &getName() const { return name; }
  const std::string &getText() const { return text; }

  // These parse the text, on first use. Compile it before: the compiler has the
  // better messages.

  bool hasReference();
  std::vector<HostTensor> makeRandomInputs(const Program &program,
                                           llvm::ArrayRef<int64_t> lengths,
                                           uint64_t seed);
  /// Compares each of `results` with the reference.
  std::vector<reference::Comparison> check(llvm::ArrayRef<HostTensor> inputs,
                                           llvm::ArrayRef<HostTensor> results);

private:
  struct Parsed;
  mlir::func::FuncOp getFunction();

  std::string name, text;
  std::unique_ptr<Parsed> parsed;
};

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_PROGRAMTEXT_H
