#include "Invocation.h"

#include "Files.h"
#include "InputFiles.h"

#include "llvm/ADT/STLExtras.h"

using namespace gdn;
using namespace gdn::cli;

static constexpr DLDevice kHost{kDLCPU, 0};

/// DLPack has no const, but a program writes only to copies on its device.
static DLTensor describe(const void *data, DLDevice place, DType type,
                         llvm::ArrayRef<int64_t> shape) {
  return {.data = const_cast<void *>(data),
          .device = place,
          .ndim = static_cast<int>(shape.size()),
          .dtype = toDLPack(type),
          .shape = const_cast<int64_t *>(shape.data())};
}

static HostTensor makeResult(const TensorSpec &spec,
                             llvm::ArrayRef<int64_t> shape) {
  return valueOrBlame("result '" + spec.name + "'",
                      HostTensor::zeros(toElement(spec.dtype), shape));
}

std::vector<TensorSpec> cli::getOutputs(const Program &program) {
  std::vector<TensorSpec> outputs = program.getResults();
  llvm::copy_if(program.getInputs(), std::back_inserter(outputs),
                std::mem_fn(&TensorSpec::isInPlace));
  return outputs;
}

Invocation::Invocation(Program compiled, llvm::ArrayRef<HostTensor> tensors)
    : program(std::move(compiled)), hostInputs(tensors),
      device(valueOrThrow(Device::get(program.getDevice()))) {
  for (auto [spec, tensor] : llvm::zip_equal(program.getInputs(), tensors)) {
    onHost.push_back(
        describe(tensor.getData(), kHost, spec.dtype, tensor.getShape()));
    inputs.push_back(spec.isScalar ? onHost.back()
                                   : describe(nullptr, device->getDLDevice(),
                                              spec.dtype, tensor.getShape()));
  }
  sizes = program.getSizes(inputs);
  program.checkHostInputs(onHost);
}

void *Invocation::allocate(size_t bytes) {
  return buffers.emplace_back(valueOrThrow(device->allocate(bytes))).get();
}

void *Invocation::upload(const HostTensor &tensor) {
  void *memory = allocate(tensor.getNumBytes());
  throwIfFailed(device->upload(memory, tensor.getData(), tensor.getNumBytes()));
  return memory;
}

void Invocation::prepareDevice() {
  workspace = {allocate(sizes.workspaceBytes), sizes.workspaceBytes};
  for (auto [spec, tensor, input] :
       llvm::zip_equal(program.getInputs(), hostInputs, inputs))
    if (!spec.isScalar)
      input.data = upload(tensor);
  for (auto [spec, shape] :
       llvm::zip_equal(program.getResults(), sizes.resultShapes)) {
    // All ones is a NaN in every float type, so a value that the program fails
    // to write cannot pass for a zero.
    HostTensor poison = makeResult(spec, shape);
    std::memset(poison.getData(), 0xff, poison.getNumBytes());
    results.push_back(
        describe(upload(poison), device->getDLDevice(), spec.dtype, shape));
  }
}

void Invocation::restoreInputs() {
  for (auto [spec, tensor, input] :
       llvm::zip_equal(program.getInputs(), hostInputs, inputs))
    if (spec.isInPlace)
      throwIfFailed(
          device->upload(input.data, tensor.getData(), tensor.getNumBytes()));
}

double Invocation::run(const RunOptions &options) {
  if (buffers.empty())
    prepareDevice();
  return valueOrThrow(
      device->time([&] { program.run(inputs, results, workspace, options); }));
}

std::vector<HostTensor> Invocation::download() const {
  std::vector<HostTensor> tensors;
  auto fetch = [&](const TensorSpec &spec, const DLTensor &source) {
    HostTensor &tensor = tensors.emplace_back(
        makeResult(spec, {source.shape, static_cast<size_t>(source.ndim)}));
    throwIfFailed(
        device->download(tensor.getData(), source.data, tensor.getNumBytes()));
  };
  for (auto [spec, result] : llvm::zip_equal(program.getResults(), results))
    fetch(spec, result);
  for (auto [spec, input] : llvm::zip_equal(program.getInputs(), inputs))
    if (spec.isInPlace)
      fetch(spec, input);
  return tensors;
}
