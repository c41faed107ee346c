//===- DecodeModule.cpp - The target, data and kernels of a module --------===//

#include "Decode/KernelBuilder.h"

#include "llvm/Support/MathExtras.h"

#include <cstring>

namespace gdn::emu {

/// Returns the number in `.target` if `device` can run the module.
static Expected<unsigned> checkTarget(const ptx::Module &module,
                                      const Device &device) {
  StringRef suffix = module.target;
  unsigned number = 0;
  if (!suffix.consume_front("sm_") || suffix.consumeInteger(10, number) ||
      !(suffix.empty() || suffix == "a" || suffix == "f"))
    return makeFault(FaultKind::InvalidPtx,
                     "'" + module.target + "' is not a target",
                     module.targetLine);
  // Plain PTX runs on later GPUs too, "f" within its family, "a" on one only.
  unsigned own = device.computeCapability;
  if (number > own || (suffix == "a" && number != own) ||
      (suffix == "f" && number / 10 != own / 10))
    return makeFault(FaultKind::InvalidPtx,
                     "PTX for " + module.target + " cannot run on " +
                         device.target,
                     module.targetLine);
  return number;
}

/// Appends `variable` to `data` and returns where it starts.
static Expected<uint32_t> addData(const ptx::Variable &variable,
                                  std::vector<std::byte> &data) {
  constexpr uint64_t maxDataBytes = uint64_t(1) << 28;
  uint64_t offset = llvm::alignTo(data.size(), variable.alignment);
  if (offset + variable.getBytes() > maxDataBytes)
    return makeFault(FaultKind::Unsupported,
                     "the module's variables take more than " +
                         Twine(maxDataBytes) + " bytes",
                     variable.line);
  data.resize(offset + variable.getBytes());
  std::byte *next = data.data() + offset;
  for (const ptx::Operand &value : variable.initializer) {
    std::optional<uint64_t> bits = value.getBitsAs(variable.type);
    if (!bits)
      return makeFault(FaultKind::Unsupported,
                       "the emulator takes only numbers as initial values",
                       variable.line);
    std::memcpy(next, &*bits, variable.type.getBytes());
    next += variable.type.getBytes();
  }
  return offset;
}

Error decodeModule(const ptx::Module &module, Program &program) {
  Expected<unsigned> architecture = checkTarget(module, program.device);
  if (!architecture)
    return architecture.takeError();

  llvm::StringMap<uint32_t> dataOffsets;
  for (const ptx::Variable &variable : module.variables)
    if (variable.space == Space::Const || variable.space == Space::Global)
      if (Error error = addData(variable, program.data)
                            .moveInto(dataOffsets[variable.name]))
        return error;

  for (const ptx::Function &function : module.functions) {
    if (!function.isKernel)
      continue;
    KernelBuilder builder(module, program.device, *architecture, dataOffsets);
    if (Error error =
            builder.build(function).moveInto(program.kernels.emplace_back()))
      return error;
  }
  return Error::success();
}

} // namespace gdn::emu
