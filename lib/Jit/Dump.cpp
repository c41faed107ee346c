// Saves the text of each stage of one compile.

#include "Dump.h"

#include "gdn/Runtime/Failure.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using namespace gdn;

namespace {
struct SaveAfterPass : PassInstrumentation {
  SaveAfterPass(Dump &dump, ModuleOp module) : dump(dump), module(module) {}

  void runAfterPass(Pass *pass, Operation *) override { save(pass, ""); }
  void runAfterPassFailed(Pass *pass, Operation *) override {
    save(pass, "-failed");
  }
  void save(Pass *pass, StringRef suffix) {
    // The adaptors that run nested passes have no name.
    if (!pass->getArgument().empty())
      dump.save(pass->getArgument() + suffix + ".mlir", module);
  }

  Dump &dump;
  ModuleOp module;
};
} // namespace

Dump::Dump(StringRef root, StringRef function, const Target &target,
           const CacheKey &key) {
  if (root.empty())
    return;
  // A symbol may hold any characters, and any number of them.
  std::string name = function.take_front(64).str();
  std::ranges::replace_if(name, [](char c) { return !llvm::isAlnum(c); }, '_');
  folder = llvm::formatv("{0}/{1}-{2}-{3}", root, name, target.name,
                         llvm::toHex(ArrayRef(key).take_front(6), true));
}

void Dump::save(const Twine &name, StringRef text) {
  if (!isOn() || !problem.empty())
    return;
  std::string path =
      llvm::formatv("{0}/{1:2}-{2}", folder, count++, name.str());
  std::error_code code = llvm::sys::fs::create_directories(folder);
  if (!code) {
    llvm::raw_fd_ostream file(path, code);
    if (!code) {
      file << text;
      file.close();
      code = file.error();
      file.clear_error();
    }
  }
  if (code)
    problem = llvm::formatv("cannot dump to {0}: {1}", path, code.message());
}

void Dump::save(const Twine &name, ModuleOp module) {
  if (!isOn())
    return;
  std::string text;
  llvm::raw_string_ostream os(text);
  module.print(os);
  save(name, text);
}

void Dump::saveIfMade(const Twine &name, llvm::Expected<std::string> text) {
  if (std::optional<std::string> made = expectedToOptional(std::move(text)))
    save(name, *made);
}

void Dump::saveAfterEachPass(PassManager &passes, ModuleOp module) {
  if (isOn())
    passes.addInstrumentation(std::make_unique<SaveAfterPass>(*this, module));
}

llvm::Error Dump::check() const {
  if (problem.empty())
    return llvm::Error::success();
  return makeFailure(ErrorKind::Io, problem);
}
