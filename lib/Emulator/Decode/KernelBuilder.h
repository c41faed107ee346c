//===- KernelBuilder.h - Names, storage and control flow of a kernel ------===//

#ifndef GDN_LIB_EMULATOR_DECODE_KERNELBUILDER_H
#define GDN_LIB_EMULATOR_DECODE_KERNELBUILDER_H

#include "Program.h"
#include "Ptx/Syntax.h"

#include "llvm/ADT/StringMap.h"

#include <map>

namespace gdn::emu {

/// Fills in the data and kernels of `program`, whose device is set.
Error decodeModule(const ptx::Module &module, Program &program);

/// What a name that is not a label stands for.
struct Symbol {
  Space space;
  Type type;
  /// Holds the register, or the variable's address within its space.
  Slot slot;
  bool isWritable = false;
};

/// A label's number within its kernel.
using LabelId = uint32_t;

/// Lays out one kernel and inlines the functions that it calls. After the first
/// failure every call returns a harmless value, so decoders check nothing.
class KernelBuilder {
public:
  /// `dataOffsets` has the place of each `.const` and `.global` variable.
  KernelBuilder(const ptx::Module &module, const Device &device,
                unsigned architecture,
                const llvm::StringMap<uint32_t> &dataOffsets)
      : architecture(architecture), module(module), device(device),
        dataOffsets(dataOffsets) {}

  Expected<Kernel> build(const ptx::Function &entry);

  void fail(FaultKind kind, const Twine &message);

  Symbol lookUp(StringRef name);
  LabelId lookUpLabel(StringRef name);
  /// The labels of a `.branchtargets` table.
  std::vector<LabelId> lookUpTable(StringRef name);
  /// Where `ret` goes.
  LabelId getReturnLabel() const { return frames.back().returnLabel; }

  Slot getConstant(uint64_t value);
  /// Two slots that the current PTX instruction may use as it likes.
  Slot makeTemporary();
  /// The flag of `add.cc` and its kin, as a 64-bit 0 or 1.
  Slot getCarryFlag() const { return carrySlot; }

  /// Starts an instruction; the steps added from now on belong to it.
  Instruction &addInstruction();
  Instruction &getInstruction() { return kernel.instructions.back(); }
  Step &addStep(Handler run, llvm::ArrayRef<Slot> slots);
  Step &getLastStep() { return kernel.steps.back(); }

  /// Records that the current instruction reads or writes a register.
  void noteUse(Slot slot, bool isWrite);
  /// Makes the registers that the current instruction has used so far operands
  /// of a `wgmma`, whose other uses are checked as the kernel runs.
  void watchUses();

  /// Whether `.target` is sm_90a.
  bool isForHopperOnly() const { return module.target == "sm_90a"; }

  void inlineCall(StringRef callee, llvm::ArrayRef<ptx::Operand> results,
                  llvm::ArrayRef<ptx::Operand> arguments);

  /// The number in `.target`.
  const unsigned architecture;

private:
  struct Scope {
    llvm::StringMap<Symbol> symbols;
    /// Declared registers get slots when first used, which keeps the register
    /// file dense and in program order.
    llvm::StringMap<const ptx::Variable *> registerRanges;
    llvm::StringMap<std::pair<LabelId, const ptx::Label *>> labels;
  };

  struct Frame {
    const ptx::Function *function;
    LabelId returnLabel;
    std::vector<Scope> scopes;
  };

  Slot allocateSlots(unsigned count);
  Symbol makeRegister(Type type);
  Symbol makeVariable(const ptx::Variable &variable);
  uint32_t reserve(uint32_t &size, const ptx::Variable &variable,
                   uint32_t limit);
  std::optional<Symbol> lookUpInModule(StringRef name);
  std::pair<LabelId, const ptx::Label *> findLabel(StringRef name);
  LabelId makeLabel();
  void declare(const ptx::Variable &variable);
  void addScope(const ptx::Scope &scope);
  void addBody(const ptx::Function &function, Scope parameters);
  void keepWatchedUses();

  const ptx::Module &module;
  const Device &device;
  const llvm::StringMap<uint32_t> &dataOffsets;

  Kernel kernel;
  SourceLine line;
  std::optional<Error> error;
  std::vector<Frame> frames;
  /// The module's variables and the special registers that have been used.
  llvm::StringMap<Symbol> moduleSymbols;
  /// A function that is inlined twice still has one copy of these.
  std::map<const ptx::Variable *, Symbol> sharedVariables;
  std::map<uint64_t, Slot> constants;
  std::vector<Slot> temporaries;
  size_t numTemporariesInUse = 0;
  /// The instruction that each label stands before.
  std::vector<uint32_t> labelPositions;
  std::vector<Slot> watchedSlots;
  Slot carrySlot = 0;
  /// Holds the address of dynamic shared memory, which is known last.
  Slot dynamicSharedSlot = 0;
  uint32_t dynamicSharedAlignment = 1;
};

/// Null if there is no such register, or it is not implemented.
SpecialRegister findSpecialRegister(StringRef name);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_DECODE_KERNELBUILDER_H
