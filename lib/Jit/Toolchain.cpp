// The parts of a cache key that do not come from the program.

#include "Engine.h"
#include "gdn/Target/Cuda/CudaSource.h"
#include "gdn/Target/Cuda/Nvrtc.h"

#include "mlir/IR/BuiltinOps.h"

using namespace gdn;

CompilerOptions gdn::resolveCompilerOptions(Target target,
                                            llvm::StringRef schedule) {
  if (schedule.empty() || schedule == "auto")
    schedule = target.isCuda() ? "mma" : "simd";
  return {std::move(target), schedule.str()};
}

llvm::Expected<std::string> gdn::getCompilerIdentity() {
  // One address in our code, one in MLIR's and one in LLVM's. Linked
  // statically, they all give the same ID.
  std::string identity;
  for (const void *address :
       {reinterpret_cast<const void *>(&getCompilerIdentity),
        reinterpret_cast<const void *>(&mlir::registerMLIRContextCLOptions),
        reinterpret_cast<const void *>(&llvm::inconvertibleErrorCode)}) {
    std::optional<std::string> id = getBuildId(address);
    if (!id)
      return makeFailure(ErrorKind::Unavailable,
                         "the compiler was linked without --build-id");
    identity += *id + ";";
  }
  return identity;
}

llvm::Expected<Toolchain> gdn::getToolchain(const Target &target) {
  // Without an identity the disk cache is off, and memory needs none.
  Toolchain toolchain{
      llvm::expectedToOptional(getCompilerIdentity()).value_or("")};
  if (!target.isCuda())
    return toolchain;
  if (llvm::Error error = Nvrtc::getIdentity().moveInto(toolchain.nvrtc))
    return withKind(ErrorKind::Unavailable, std::move(error));
  for (const auto &[name, text] : getDeviceHeaders())
    toolchain.headers.emplace_back(name, text);
  return toolchain;
}
