#include "Call.h"

#include "HugePages.h"

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>
#include <atomic>

using namespace gdn;
using namespace gdn::python;

static std::atomic<uint64_t> encodedMaps, unsuitedMaps, refusedMaps;

Fields python::countTensorMaps() {
  return {{"encoded", encodedMaps.load()},
          {"unsuited", unsuitedMaps.load()},
          {"refused", refusedMaps.load()}};
}

[[noreturn]] static void refuse(std::string_view name,
                                const std::string &problem) {
  throw Error(ErrorKind::InvalidArgument,
              "'" + std::string(name) + "' " + problem);
}

Call::Call(ffi::PackedArgs arguments) : arguments(arguments) {
  emulator.device = take<std::string>();
  emulator.schedule = take<std::string>();
  options.emulatorSeed = take<int64_t>();
  options.threads = take<int>();
  givenWorkspace = takeAny();
  taken.reserve(arguments.size());
  results.reserve(arguments.size());
}

ffi::AnyView Call::takeAny() {
  if (position == arguments.size())
    throw Error(ErrorKind::Internal, "the binding got too few arguments");
  return arguments[position++];
}

int Call::peekRank() const {
  auto tensor = position < arguments.size()
                    ? arguments[position].try_cast<DLTensor *>()
                    : std::nullopt;
  return tensor && *tensor ? (*tensor)->ndim : -1;
}

const DLTensor *Call::takeChecked(std::string_view name, int rank) {
  ffi::AnyView argument = takeAny();
  if (argument == nullptr)
    return nullptr;
  const auto *tensor = argument.cast<DLTensor *>();
  if (rank >= 0 && tensor->ndim != rank)
    refuse(name, "must have " + std::to_string(rank) + " dimensions, but has " +
                     std::to_string(tensor->ndim));
  if (!fromDLPack(tensor->dtype))
    refuse(name, "has the unsupported type " +
                     std::string(ffi::DLDataTypeToString(tensor->dtype)));
  return tensor;
}

const DLTensor *Call::takeTensor(std::string_view name, int rank,
                                 bool isOptional) {
  const DLTensor *tensor = takeChecked(name, rank);
  if (tensor)
    taken.push_back({name, *tensor});
  else if (!isOptional)
    refuse(name, "must be a tensor, but is None");
  return tensor;
}

const DLTensor *Call::takeResult(std::string_view name, int rank) {
  const DLTensor *tensor = takeChecked(name, rank);
  if (tensor)
    results.push_back(*tensor);
  return tensor;
}

void Call::addScalar(std::string_view name, float value) {
  // The constructor has reserved room, so the address is stable.
  Input &input = taken.emplace_back(Input{.name = name, .scalar = value});
  input.tensor = {.data = &input.scalar,
                  .device = {kDLCPU, 0},
                  .dtype = toDLPack(DType::F32)};
}

CompileOptions Call::getCompileOptions() const {
  const Input &first = taken.front();
  switch (DLDevice device = first.tensor.device; device.device_type) {
  case kDLCPU:
  case kDLCUDAHost:
    return emulator.device.empty() ? CompileOptions{.device = "cpu"} : emulator;
  case kDLCUDA:
    return {.device = "cuda:" + std::to_string(device.device_id),
            .schedule = emulator.schedule};
  default:
    refuse(first.name, "must be on the CPU or on an NVIDIA GPU");
  }
}

Tensors Call::getInputs(const Program &program) {
  inputs.clear();
  inputs.reserve(taken.size());
  for (const TensorSpec &spec : program.getInputs()) {
    auto input = std::ranges::find(taken, spec.name, &Input::name);
    if (input == taken.end())
      throw Error(ErrorKind::Internal, "the binding has no " + spec.name);
    inputs.push_back(input->tensor);
  }
  return inputs;
}

int64_t Call::finish(const Program &program) {
  static thread_local Sizes sizes;
  program.getSizes(getInputs(program), sizes);
  auto needed = static_cast<int64_t>(sizes.workspaceBytes);
  if (givenWorkspace.as<bool>())
    return needed;

  Workspace workspace;
  if (givenWorkspace != nullptr) {
    const auto *bytes = givenWorkspace.cast<DLTensor *>();
    workspace = {static_cast<char *>(bytes->data) + bytes->byte_offset,
                 static_cast<size_t>(bytes->shape[0])};
    adviseHugePages(*bytes);
  }
  if (workspace.bytes < sizes.workspaceBytes)
    return needed;

  for (const DLTensor &result : results)
    adviseHugePages(result);
  // tvm-ffi has asked the tensors' framework for its current stream.
  if (DLDevice device = program.getDLDevice(); device.device_type == kDLCUDA)
    options.stream = TVMFFIEnvGetStream(device.device_type, device.device_id);
  TensorMapCounters maps;
  options.tensorMapCounters = &maps;
  program.run(inputs, results, workspace, options);
  encodedMaps += maps.encoded;
  unsuitedMaps += maps.unsuited;
  refusedMaps += maps.refused;
  return 0;
}
