// Checks a call against its launch plan, and packs the kernels' arguments.

#include "gdn/Runtime/Call.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace gdn;
using namespace gdn::plan;

static constexpr ErrorKind kInvalid = ErrorKind::InvalidArgument;

template <typename Expected>
static llvm::Error checkCount(const LaunchPlan &plan, const char *role,
                              const std::vector<Expected> &expected,
                              Tensors tensors) {
  if (tensors.size() != 0 && !tensors.data())
    return makeFailure(kInvalid, "the list of {0}s is a null pointer", role);
  if (tensors.size() == expected.size())
    return llvm::Error::success();
  auto names = llvm::map_range(
      expected, [](const Expected &item) { return item.spec.name; });
  return makeFailure(kInvalid, "'{0}' needs {1} {2}{3} ({4}), but got {5}",
                     plan.name, expected.size(), role,
                     expected.size() == 1 ? "" : "s", llvm::join(names, ", "),
                     tensors.size());
}

//===----------------------------------------------------------------------===//
// Inputs
//===----------------------------------------------------------------------===//

llvm::Error Call::checkInputTypes() const {
  if (llvm::Error error = checkCount(plan, "input", plan.inputs, inputs))
    return error;
  for (size_t index = 0; index < inputs.size(); ++index)
    if (llvm::Error error = getInput(index).checkType())
      return error;
  return llvm::Error::success();
}

llvm::SmallBitVector Call::findStridedInputs() const {
  llvm::SmallBitVector strided;
  for (auto [index, input] : llvm::enumerate(plan.inputs)) {
    if (input.alignment == 0 || getInput(index).hasAlignedRows(input.alignment))
      continue;
    strided.resize(plan.inputs.size());
    strided.set(index);
  }
  return strided;
}

llvm::Error Call::checkInputData(DLDevice device) const {
  for (auto [index, input] : llvm::enumerate(plan.inputs))
    if (llvm::Error error = getInput(index).checkData(
            input.spec.isScalar ? DLDevice{kDLCPU, 0} : device,
            getByteSize(input.spec.dtype)))
      return error;
  return llvm::Error::success();
}

llvm::Error Call::checkStaticStrides() const {
  for (auto [index, input] : llvm::enumerate(plan.inputs)) {
    Operand operand = getInput(index);
    for (auto [dim, stride] : llvm::enumerate(input.strides))
      if (stride != kDynamicStride && operand.hasStride(dim) &&
          operand.getStride(dim) != stride)
        return operand.refuse("has the stride {0} in dimension {1}, but the "
                              "program's memref type fixes it at {2}",
                              operand.getStride(dim), dim, stride);
  }
  return llvm::Error::success();
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

llvm::Expected<int64_t> Call::evaluate(const Step &step) const {
  switch (step.opcode) {
  case Opcode::Constant:
    return step.lhs;
  case Opcode::Size:
    return getInput(step.lhs).getShape()[step.rhs];
  case Opcode::Stride:
    return getInput(step.lhs).getStride(step.rhs);
  case Opcode::Scalar:
    return 0; // No size depends on it, so `getSlot` reads it.
  case Opcode::Check: {
    const Requirement &check = plan.requirements[step.lhs];
    int64_t lhs = values[check.lhs], rhs = values[check.rhs];
    if (values[check.condition] <= 0 || check.holds(lhs, rhs))
      return 0;
    static constexpr std::array kVerbs = {"is not", "exceeds", "is less than"};
    return makeFailure(kInvalid, "{0} ({1} {2} {3})", check.message, lhs,
                       kVerbs[llvm::to_underlying(check.relation)], rhs);
  }
  default:
    break;
  }
  int64_t lhs = values[step.lhs], rhs = values[step.rhs];
  if (std::optional<int64_t> value = apply(step.opcode, lhs, rhs))
    return *value;
  std::string shapes;
  for (auto [index, input] : llvm::enumerate(plan.inputs))
    if (llvm::is_contained(input.spec.shape, kDynamicSize))
      shapes += llvm::formatv(", '{0}' is {1}", input.spec.name,
                              spellShape(getInput(index).getShape()));
  return makeFailure(kInvalid, "a size in '{0}' {1}{2}", plan.name,
                     rhs == 0 ? "is divided by zero" : "overflows 64 bits",
                     shapes);
}

llvm::Error Call::evaluate() {
  if (llvm::Error error = checkStaticStrides())
    return error;
  values.clear();
  for (const Step &step : plan.steps) {
    llvm::Expected<int64_t> value = evaluate(step);
    if (!value)
      return value.takeError();
    values.push_back(*value);
  }
  return llvm::Error::success();
}

void Call::getSizes(Sizes &sizes) const {
  sizes.workspaceBytes = static_cast<size_t>(values[plan.workspaceBytes]);
  sizes.resultShapes.resize(plan.results.size());
  for (auto [result, shape] :
       llvm::zip_equal(plan.results, sizes.resultShapes)) {
    shape.resize(result.sizes.size());
    for (auto [id, size] : llvm::zip_equal(result.sizes, shape))
      size = values[id];
  }
}

//===----------------------------------------------------------------------===//
// Outputs
//===----------------------------------------------------------------------===//

llvm::Error Call::checkResult(size_t index, DLDevice device) const {
  Operand result = getResult(index);
  if (llvm::Error error = result.checkType())
    return error;
  for (auto [size, expected] :
       llvm::zip_equal(result.getShape(), plan.results[index].sizes))
    if (size != values[expected])
      return result.refuse(
          "must have the shape {0} for these inputs, but has {1}",
          spellShape(
              llvm::map_to_vector(plan.results[index].sizes,
                                  [&](ValueId id) { return values[id]; })),
          spellShape(result.getShape()));
  if (llvm::Error error = result.checkDense())
    return error;
  return result.checkData(device, kBufferAlignment);
}

llvm::Error Call::checkWorkspace() const {
  auto needed = static_cast<size_t>(values[plan.workspaceBytes]);
  if (needed == 0)
    return llvm::Error::success();
  if (workspace.bytes < needed)
    return makeFailure(kInvalid,
                       "the workspace has {0} bytes, but these inputs need {1}",
                       workspace.bytes, needed);
  if (!workspace.data)
    return makeFailure(kInvalid, "the workspace is a null pointer");
  if (reinterpret_cast<uintptr_t>(workspace.data) % kBufferAlignment != 0)
    return makeFailure(
        kInvalid,
        "the workspace must be aligned to {0} bytes, but starts at {1}",
        kBufferAlignment, workspace.data);
  return llvm::Error::success();
}

llvm::Error Call::checkOverlaps() const {
  // Only the part of the workspace that this call uses counts.
  auto start = reinterpret_cast<uintptr_t>(workspace.data);
  ByteRange used{start, start + values[plan.workspaceBytes]};

  llvm::SmallVector<ByteRange, 16> ranges;
  for (size_t index = 0; index < results.size(); ++index) {
    Operand result = getResult(index);
    ByteRange range = result.getRange();
    if (range.overlaps(used))
      return result.refuse("overlaps the workspace");
    for (auto [other, earlier] : llvm::enumerate(ranges))
      if (range.overlaps(earlier))
        return result.refuse("overlaps {0}", getResult(other).getLabel());
    ranges.push_back(range);
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    Operand input = getInput(index);
    ByteRange whole = input.getRange();
    for (auto [other, range] : llvm::enumerate(ranges))
      if (whole.overlaps(range) && input.touches(range))
        return getResult(other).refuse("overlaps {0}", input.getLabel());
    if (whole.overlaps(used) && input.touches(used))
      return input.refuse("overlaps the workspace");
  }
  return llvm::Error::success();
}

llvm::Error Call::checkInPlaceInputs() const {
  for (auto [index, input] : llvm::enumerate(plan.inputs)) {
    if (!input.spec.isInPlace)
      continue;
    Operand changed = getInput(index);
    if (changed.overlapsItself())
      return changed.refuse("is changed in place, but its strides give two "
                            "elements one address");
    for (size_t other = 0; other < inputs.size(); ++other)
      if (other != index && changed.overlaps(getInput(other)))
        return changed.refuse("is changed in place, but overlaps {0}",
                              getInput(other).getLabel());
  }
  return llvm::Error::success();
}

llvm::Error Call::bindOutputs(Tensors newResults, Workspace newWorkspace,
                              DLDevice device) {
  results = newResults;
  workspace = newWorkspace;
  if (llvm::Error error = checkCount(plan, "result", plan.results, results))
    return error;
  for (size_t index = 0; index < results.size(); ++index)
    if (llvm::Error error = checkResult(index, device))
      return error;
  if (llvm::Error error = checkWorkspace())
    return error;
  if (llvm::Error error = checkOverlaps())
    return error;
  return checkInPlaceInputs();
}

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

ByteRange Call::getTemporary(size_t index) const {
  const Temporary &part = plan.temporaries[index];
  uintptr_t begin =
      reinterpret_cast<uintptr_t>(workspace.data) + values[part.offset];
  return {begin, begin + values[part.bytes]};
}

int64_t Call::getSlot(const Slot &slot) const {
  // An empty buffer may have any address, but kernels count on its alignment
  // even for the accesses that they mask off.
  auto startOf = [](const Operand &operand) {
    return operand.isEmpty() ? 0 : operand.getAddress();
  };
  uintptr_t base = 0;
  switch (slot.base) {
  case Base::None:
    if (const Step &step = plan.steps[slot.value];
        step.opcode == Opcode::Scalar)
      return getInput(step.lhs).read<uint32_t>(0);
    break;
  case Base::Input:
    base = startOf(getInput(slot.index));
    break;
  case Base::Result:
    base = startOf(getResult(slot.index));
    break;
  case Base::Temporary:
    if (values[plan.workspaceBytes] != 0)
      base = getTemporary(slot.index).begin;
    break;
  }
  return static_cast<int64_t>(base + values[slot.value]);
}

Call::Slots Call::pack(const Launch &launch) const {
  Slots slots;
  for (const Slot &slot : launch.slots)
    slots.push_back(getSlot(slot));
  return slots;
}
