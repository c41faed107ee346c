//===- ProductRegisters.cpp - Which registers a wgmma owns ----------------===//

#include "Machine/ProductRegisters.h"

namespace gdn::emu {

void ProductRegisters::reset(const Kernel &kernel) {
  states.assign(kernel.hasWgmma ? kernel.numSlots : 0, {});
  numFences = numCompleted = 0;
}

Error ProductRegisters::explainBusy(const State &state, StringRef verb) {
  return makeFault(FaultKind::MissingWait,
                   verb + " a register of " +
                       (state.shape == operandA ? "A" : "the accumulator") +
                       " of the wgmma at PTX line " +
                       Twine(state.claimed.line) +
                       ", which has not been waited for");
}

Error ProductRegisters::claim(llvm::ArrayRef<Slot> slots, uint32_t shape,
                              uint32_t group, unsigned line) {
  if (numFences == 0)
    return makeFault(FaultKind::MissingFence,
                     "runs a wgmma before any wgmma.fence");
  for (Slot slot : slots) {
    State &state = states[slot];
    // Products of one shape follow each other through an accumulator.
    bool changesRole = state.shape != shape;
    if (changesRole && isBusy(state))
      return explainBusy(state, "gives another role or shape to");
    if (changesRole && state.claimed.fences == numFences)
      state.accessed = state.claimed;
    if (state.accessed.fences == numFences)
      return makeFault(FaultKind::MissingFence,
                       "runs a wgmma, but no wgmma.fence follows the access "
                       "to a register of " +
                           Twine(shape == operandA ? "A" : "its accumulator") +
                           " at PTX line " + Twine(state.accessed.line));
    state.claimed = {numFences, line};
    state.shape = shape;
    state.busyUntil = group + 1;
  }
  return Error::success();
}

Error ProductRegisters::checkUses(const Kernel &kernel,
                                  const Instruction &instruction) {
  auto uses = llvm::ArrayRef(kernel.registerUses)
                  .slice(instruction.firstUse,
                         instruction.endUse - instruction.firstUse);
  if (instruction.isCopy) {
    if (!uses.back().isWrite)
      return Error::success();
    State source = uses.size() == 2 ? states[uses.front().slot] : State();
    State &result = states[uses.back().slot];
    if (isBusy(result) && !isBusy(source))
      return explainBusy(result, "writes");
    result = source;
    result.accessed = source.written;
    return Error::success();
  }

  for (RegisterUse use : uses) {
    State &state = states[use.slot];
    if (isBusy(state))
      return explainBusy(state, use.isWrite ? "writes" : "reads");
    state.accessed = {numFences, instruction.line.number};
    if (use.isWrite)
      state.written = state.accessed;
  }
  return Error::success();
}

} // namespace gdn::emu
