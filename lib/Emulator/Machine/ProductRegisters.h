//===- ProductRegisters.h - Which registers a wgmma owns ------------------===//
//
// A wgmma owns its accumulator, and its registers of A, from its issue until a
// wait for its group. A wgmma.fence must come between any earlier access and
// the issue.
//
// Compilers put `mov`s around such registers that the assembler removes, so a
// `mov` counts as a renaming: its result takes over the state of its source.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_MACHINE_PRODUCTREGISTERS_H
#define GDN_LIB_EMULATOR_MACHINE_PRODUCTREGISTERS_H

#include "Program.h"

#include "llvm/ADT/ArrayRef.h"

namespace gdn::emu {

/// The state of one warp's registers with respect to its `wgmma` instructions.
class ProductRegisters {
public:
  /// In place of the shape of an accumulator: the registers hold A.
  static constexpr uint32_t operandA = 0;

  void reset(const Kernel &kernel);

  /// `wgmma.fence`.
  void fence() { ++numFences; }
  /// Frees the registers of all groups up to and including `group`.
  void complete(uint32_t group) {
    numCompleted = std::max(numCompleted, group + 1);
  }

  /// Gives `slots` to the `wgmma` at `line` until `group` is complete.
  Error claim(llvm::ArrayRef<Slot> slots, uint32_t shape, uint32_t group,
              unsigned line);
  /// Checks and records the accesses of any other instruction.
  Error checkUses(const Kernel &kernel, const Instruction &instruction);

private:
  /// When something happened to a register, as the number of fences before it.
  struct Moment {
    uint32_t fences = 0;
    unsigned line = 0;
  };

  struct State {
    Moment written, accessed, claimed;
    uint32_t shape = operandA;
    /// How many groups must be complete for the register to be free.
    uint32_t busyUntil = 0;
  };

  bool isBusy(const State &state) const {
    return state.busyUntil > numCompleted;
  }
  static Error explainBusy(const State &state, StringRef verb);

  std::vector<State> states;
  uint32_t numFences = 0, numCompleted = 0;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_MACHINE_PRODUCTREGISTERS_H
