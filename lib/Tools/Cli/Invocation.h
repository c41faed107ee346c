// One call of a program, with the device memory that it needs.

#ifndef GDN_LIB_TOOLS_CLI_INVOCATION_H
#define GDN_LIB_TOOLS_CLI_INVOCATION_H

#include "gdn/Runtime/Device.h"
#include "gdn/Tensors/HostTensor.h"

namespace gdn::cli {

/// What a run gives: the results, and then the inputs that it changes.
std::vector<TensorSpec> getOutputs(const Program &program);

/// Every device gets copies, as a GPU must, so all of them take one path.
class Invocation {
public:
  /// Checks the inputs, boundaries included, and allocates nothing yet.
  /// `inputs` must have the program's types and outlive the invocation.
  Invocation(Program program, llvm::ArrayRef<HostTensor> inputs);

  const Sizes &getSizes() const { return sizes; }
  RunCost getCost() const { return program.getCost(onHost); }

  /// Returns the milliseconds on the device. The first call uploads the inputs,
  /// outside that time.
  double run(const RunOptions &options);
  /// Undoes what the runs so far have changed in place.
  void restoreInputs();

  /// The outputs of the last run.
  std::vector<HostTensor> download() const;

private:
  void *allocate(size_t bytes);
  void *upload(const HostTensor &tensor);
  void prepareDevice();

  Program program;
  llvm::ArrayRef<HostTensor> hostInputs;
  Sizes sizes;
  std::shared_ptr<Device> device;
  std::vector<DeviceBuffer> buffers;
  std::vector<DLTensor> onHost, inputs, results;
  Workspace workspace;
};

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_INVOCATION_H
