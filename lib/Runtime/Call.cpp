// Checks a call against its launch plan, and packs the kernels' arguments.

#include "gdn/Runtime/Call.h"

#include "llvm/ADT/StringExtras.h"

#include <cstring>

using namespace gdn;
using namespace gdn::plan;

static constexpr ErrorKind kInvalid = ErrorKind::InvalidArgument;

template <typename T>
static T readHost(uintptr_t address) {
  T value;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  std::memcpy(&value, reinterpret_cast<const void *>(address), sizeof(T));
  return value;
}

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
    strided.resize(index + 1);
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
    return makeFailure(kInvalid, "{0} ({1} {2} {3})", check.message, lhs,
                       check.relation == Relation::Equal ? "is not" : "exceeds",
                       rhs);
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

Sizes Call::getSizes() const {
  Sizes sizes{.workspaceBytes =
                  static_cast<size_t>(values[plan.workspaceBytes])};
  for (const Result &result : plan.results) {
    std::vector<int64_t> &shape = sizes.resultShapes.emplace_back();
    for (ValueId size : result.sizes)
      shape.push_back(values[size]);
  }
  return sizes;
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
          spellShape(getSizes().resultShapes[index]),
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

  for (size_t index = 0; index < results.size(); ++index) {
    Operand result = getResult(index);
    ByteRange range = result.getRange();
    if (range.overlaps(used))
      return result.refuse("overlaps the workspace");
    for (size_t other = 0; other < index; ++other)
      if (range.overlaps(getResult(other).getRange()))
        return result.refuse("overlaps {0}", getResult(other).getLabel());
    for (size_t other = 0; other < inputs.size(); ++other)
      if (getInput(other).touches(range))
        return result.refuse("overlaps {0}", getInput(other).getLabel());
  }
  for (size_t index = 0; index < inputs.size(); ++index)
    if (getInput(index).touches(used))
      return getInput(index).refuse("overlaps the workspace");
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
  return checkOverlaps();
}

//===----------------------------------------------------------------------===//
// Boundaries
//===----------------------------------------------------------------------===//

llvm::Error Call::check(const Boundaries &boundaries) const {
  Operand input = getInput(boundaries.input);
  bool wide = plan.inputs[boundaries.input].spec.dtype == DType::I64;
  auto read = [&](int64_t entry) -> int64_t {
    int64_t at = values[boundaries.offset] + entry * values[boundaries.stride];
    return wide ? readHost<int64_t>(input.getAddress() + at * sizeof(int64_t))
                : readHost<int32_t>(input.getAddress() + at * sizeof(int32_t));
  };

  if (values[boundaries.count] == 0)
    return input.refuse("must start at 0, but is empty");
  int64_t previous = read(0);
  if (previous != 0)
    return input.refuse("must start at 0, but starts at {0}", previous);
  for (int64_t entry = 1; entry < values[boundaries.count]; ++entry) {
    int64_t current = read(entry);
    if (current < previous)
      return input.refuse("must never decrease, but entry {0} is {1} after {2}",
                          entry, current, previous);
    previous = current;
  }
  if (previous > values[boundaries.limit])
    return input.refuse("ends at {0}, but there are only {1} tokens", previous,
                        values[boundaries.limit]);
  return llvm::Error::success();
}

llvm::Error Call::checkBoundaries() const {
  for (const Boundaries &boundaries : plan.boundaries)
    if (llvm::Error error = check(boundaries))
      return error;
  return llvm::Error::success();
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
      return readHost<uint32_t>(getInput(step.lhs).getAddress());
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
