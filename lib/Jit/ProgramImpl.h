// What a gdn::Program holds.

#ifndef GDN_LIB_JIT_PROGRAMIMPL_H
#define GDN_LIB_JIT_PROGRAMIMPL_H

#include "Engine.h"

#include <shared_mutex>

namespace gdn {

class LLVM_LIBRARY_VISIBILITY Program::Impl {
public:
  Impl(std::shared_ptr<Engine> engine, Request request,
       std::shared_ptr<Device> device,
       std::shared_ptr<const LoadedProgram> normal);

  llvm::Expected<Sizes> getSizes(Tensors tensors);
  llvm::Error checkHostInputs(Tensors tensors);
  llvm::Error run(Tensors tensors, Tensors outputs, Workspace workspace,
                  RunOptions options);

  const LaunchPlan &getPlan() const { return normal->compiled->plan; }
  const Device &getDevice() const { return *device; }
  const std::vector<TensorSpec> &getInputs() const { return inputs; }
  const std::vector<TensorSpec> &getResults() const { return results; }

private:
  struct Variant {
    llvm::SmallBitVector strided;
    std::shared_ptr<const LoadedProgram> program;
  };

  /// Checks the inputs' types, and their data if `place` says where it must be.
  /// Returns the variant that can read them in place.
  llvm::Expected<const LoadedProgram &> select(Tensors tensors,
                                               std::optional<DLDevice> place);
  const LoadedProgram *findVariant(const llvm::SmallBitVector &strided) const;

  std::shared_ptr<Engine> engine;
  Request request;
  std::shared_ptr<Device> device;
  std::shared_ptr<const LoadedProgram> normal;
  std::vector<TensorSpec> inputs, results;

  std::shared_mutex variantsMutex;
  std::vector<Variant> variants;
};

} // namespace gdn

#endif // GDN_LIB_JIT_PROGRAMIMPL_H
