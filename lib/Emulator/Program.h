//===- Program.h - PTX in the form that the emulator runs -----------------===//
//
// Decoding leaves nothing to look up at run time. Every operand, constants and
// special registers included, is a slot of the warp's register file, and every
// instruction is a short list of steps over slots. A modifier such as `.ftz` is
// a step of its own, so the common forms pay nothing for it.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_PROGRAM_H
#define GDN_LIB_EMULATOR_PROGRAM_H

#include "Faults.h"
#include "Machine/Lanes.h"
#include "Ptx/Type.h"

#include "llvm/ADT/SmallVector.h"

namespace gdn::emu {

/// An index into a warp's register file, which has 32 bits for each lane. A
/// 64-bit value has its high half in the next slot. A predicate is all ones or
/// all zeros. The bits above a narrower value are unspecified.
using Slot = uint32_t;

class Warp;
struct Step;

/// Runs a step for the given lanes, of which there is at least one.
using Handler = Error (*)(Warp &, const Step &, LaneMask);

/// How a step reaches memory.
struct MemoryOperand {
  /// Each lane's address is its value in `base` plus `offset`.
  int32_t offset = 0;
  Slot base = 0;
  Space space = Space::Generic;
  uint8_t bytes = 0;
  /// Whether the access is volatile or atomic. Two such accesses never race.
  bool isStrong = false;
};

struct Step {
  Handler run;
  /// Results first, then sources.
  llvm::SmallVector<Slot, 6> slots;
  MemoryOperand memory;
};

enum class Flow : uint8_t {
  Next,
  Branch,
  Exit,
  /// Waits until all lanes in `members` are at this instruction.
  Converge,
  /// Waits until all lanes in `members` are at this instruction or at others
  /// with the same handler, and then runs once for all of them.
  Rendezvous,
};

/// An ordinary access to a register that a `wgmma` may own at the time.
struct RegisterUse {
  Slot slot;
  bool isWrite;
};

struct Instruction {
  uint32_t firstStep = 0, endStep = 0;
  /// A range of the kernel's `registerUses`.
  uint32_t firstUse = 0, endUse = 0;
  Slot guard = 0;
  /// For `Converge` and `Rendezvous`: holds each lane's member mask.
  Slot members = 0;
  /// For `Branch`: an index into the kernel's instructions.
  uint32_t target = 0;
  Flow flow = Flow::Next;
  bool isGuarded = false, isGuardNegated = false;
  /// Whether it is a plain 32-bit `mov`. Its last use is then its result.
  bool isCopy = false;
  SourceLine line;
};

inline uint64_t getVolume(Dim3 dim) { return uint64_t(dim.x) * dim.y * dim.z; }

struct ThreadPosition {
  const LaunchConfig &config;
  Dim3 block, thread;
  unsigned warp, lane;
};

using SpecialRegister = uint32_t (*)(const ThreadPosition &);

struct Kernel {
  KernelInfo info;
  std::vector<uint32_t> paramOffsets;
  uint32_t totalParamBytes = 0;
  /// Where dynamic shared memory starts: after the static part, aligned.
  uint32_t dynamicSharedOffset = 0;
  std::optional<Dim3> maxThreads, requiredThreads;
  /// What each thread has at entry, or 0 if no directive settles that.
  uint32_t registersPerThread = 0;

  /// The last one is an unguarded `Exit`.
  std::vector<Instruction> instructions;
  std::vector<Step> steps;
  std::vector<RegisterUse> registerUses;
  bool hasWgmma = false;
  uint32_t numSlots = 0;
  /// Each fills two slots.
  std::vector<std::pair<Slot, uint64_t>> constants;
  std::vector<std::pair<Slot, SpecialRegister>> specialRegisters;
};

struct Program {
  Device device;
  /// The PTX, which every `SourceLine` points into.
  std::string text;
  /// The module's `.const` and `.global` variables.
  std::vector<std::byte> data;
  std::vector<Kernel> kernels;
};

/// The generic address of the start of a space. No host pointer of a user
/// process has these high bits. Global addresses are generic as they are.
constexpr uint64_t getWindowBase(Space space) {
  if (space == Space::Generic || space == Space::Global)
    return 0;
  return uint64_t(0xffff0000U | uint32_t(space)) << 32;
}

/// The space that a generic address points into.
constexpr Space getSpaceOf(uint64_t address) {
  for (Space space : {Space::Shared, Space::Local, Space::Const, Space::Param})
    if (address >> 32 == getWindowBase(space) >> 32)
      return space;
  return Space::Global;
}

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_PROGRAM_H
