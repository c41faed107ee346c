// A launch plan applied to the tensors of one call.

#ifndef GDN_RUNTIME_CALL_H
#define GDN_RUNTIME_CALL_H

#include "gdn/Runtime/LaunchPlan.h"
#include "gdn/Runtime/Operand.h"

#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/SmallVector.h"

namespace gdn {

/// Its steps come in the order that they are declared, and each counts on those
/// before it. It lives on the stack, so that a call allocates nothing.
class Call {
public:
  using Slots = llvm::SmallVector<int64_t, 256>;

  Call(const LaunchPlan &plan, Tensors inputs) : plan(plan), inputs(inputs) {}

  /// Checks the number, types and static sizes of the inputs.
  llvm::Error checkInputTypes() const;

  /// The inputs that lack the alignment which the plan counts on. If there is
  /// one, the call needs a plan in which they are `tile.strided`.
  llvm::SmallBitVector findStridedInputs() const;

  /// Checks that the inputs' data is usable on `device`.
  llvm::Error checkInputData(DLDevice device) const;

  /// Runs the plan's steps, and so checks its requirements. It reads no tensor,
  /// so `checkInputData` may be left out if only sizes are wanted.
  llvm::Error evaluate();

  void getSizes(Sizes &sizes) const;

  /// Checks and records all that the call writes.
  llvm::Error bindOutputs(Tensors results, Workspace workspace,
                          DLDevice device);

  /// Checks the entries of those inputs that the host can read.
  llvm::Error checkContents() const;

  const LaunchPlan &getPlan() const { return plan; }
  Operand getInput(size_t index) const {
    return {"input", plan.inputs[index].spec, inputs.data()[index]};
  }
  Operand getResult(size_t index) const {
    return {"result", plan.results[index].spec, results.data()[index]};
  }
  ByteRange getTemporary(size_t index) const;
  int64_t getProgramCount(const plan::Launch &launch) const {
    return values[launch.programs];
  }
  Slots pack(const plan::Launch &launch) const;

private:
  llvm::Error checkStaticStrides() const;
  llvm::Expected<int64_t> evaluate(const plan::Step &step) const;
  llvm::Error checkResult(size_t index, DLDevice device) const;
  llvm::Error checkWorkspace() const;
  llvm::Error checkOverlaps() const;
  llvm::Error checkInPlaceInputs() const;
  int64_t getSlot(const plan::Slot &slot) const;

  const LaunchPlan &plan;
  Tensors inputs, results;
  Workspace workspace;
  /// One for each step.
  llvm::SmallVector<int64_t, 1024> values;
};

} // namespace gdn

#endif // GDN_RUNTIME_CALL_H
