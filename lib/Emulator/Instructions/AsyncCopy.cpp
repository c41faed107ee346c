//===- AsyncCopy.cpp - cp.async -------------------------------------------===//
//
// The bytes move at once, but every access to them is a fault until the thread
// that issued the copy has waited for it. No kernel can tell that from a copy
// that lands as late as the ISA allows.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Opcodes.h"
#include "Instructions/Qualifiers.h"
#include "Machine/Block.h"
#include "Machine/MemoryPort.h"

namespace gdn::emu {

/// Slots: the source's base and offset, and how many of its bytes to read.
static Error runCopy(Warp &warp, const Step &step, LaneMask lanes) {
  uint8_t bytes = step.memory.bytes;
  MemoryPort destination(warp, step.memory);
  MemoryPort source(warp, {int32_t(warp[step.slots[1]][0]), step.slots[0],
                           Space::Global, bytes});
  for (unsigned lane : EachLane(lanes)) {
    uint32_t sourceBytes = warp[step.slots[2]][lane];
    if (sourceBytes > bytes)
      return warp.blame(lane,
                        makeFault(FaultKind::OutOfBounds,
                                  "has a source size of " + Twine(sourceBytes) +
                                      " in a copy of " +
                                      Twine(unsigned(bytes)) + " bytes"));
    std::byte value[16] = {};
    if (sourceBytes != 0)
      if (Error error = source.read(lane, value, sourceBytes))
        return error;
    if (Error error = destination.write(lane, value, AccessKind::AsyncWrite))
      return error;
    warp.copies.pending.push_back({uint32_t(destination.getAddress(lane)),
                                   warp.copies.committedGroups[lane],
                                   warp.getInstruction().line.number, bytes,
                                   uint8_t(lane)});
  }
  return Error::success();
}

static Error runCommit(Warp &warp, const Step &, LaneMask lanes) {
  for (unsigned lane : EachLane(lanes))
    ++warp.copies.committedGroups[lane];
  return Error::success();
}

/// Slots: how many of the newest groups may stay pending.
static Error runWait(Warp &warp, const Step &step, LaneMask lanes) {
  uint64_t allowed = warp[step.slots[0]][0];
  std::erase_if(warp.copies.pending, [&](const AsyncCopies::Copy &copy) {
    if (!(lanes & getLaneBit(copy.lane)) ||
        copy.group + allowed >= warp.copies.committedGroups[copy.lane])
      return false;
    warp.block.shared.completeAsyncWrite(copy.address, copy.bytes,
                                         {warp.clock, copy.lane, copy.line});
    return true;
  });
  std::erase_if(warp.copies.handovers, [&](AsyncCopies::Handover handover) {
    if (!(lanes & getLaneBit(handover.lane)) ||
        handover.group + allowed >= warp.copies.committedGroups[handover.lane])
      return false;
    warp.clock.acquire(getLaneBit(handover.lane), handover.event);
    return true;
  });
  return Error::success();
}

/// Operand 3 is a size, or a predicate that says to ignore the source.
static Slot useSourceSize(Decoder &d, uint64_t bytes) {
  const ptx::Operand &operand = d.getOperand(3);
  if (operand.kind != ptx::Operand::Name ||
      d.builder.lookUp(operand.name).type != types::pred)
    return d.use(operand, types::b32);
  return d.apply([](bool ignores, uint32_t size) { return ignores ? 0 : size; },
                 d.use(operand, types::pred), d.getConstant(bytes));
}

static void decodeCopy(Decoder &d) {
  bool bypassesL1 = d.expectOneOf({"ca", "cg"});
  d.require(d.takeSpace() == Space::Shared && d.takeSpace() == Space::Global);
  bool hasSourceSize = d.getNumOperands() - dropCacheHints(d) > 3;
  uint64_t bytes = d.getImmediate(2);
  if (bytes != 16 && (bypassesL1 || (bytes != 4 && bytes != 8)))
    d.reject("cannot copy " + Twine(bytes) + " bytes");
  MemoryOperand destination = d.useAddress(0, Space::Shared, bytes);
  MemoryOperand source = d.useAddress(1, Space::Global, bytes);
  Slot size = hasSourceSize ? useSourceSize(d, bytes) : d.getConstant(bytes);
  d.addStep(runCopy, {source.base, d.getConstant(source.offset), size}).memory =
      destination;
}

static void decodeCp(Decoder &d) {
  d.require(d.take("async"));
  d.requireArchitecture(80);
  if (d.take("bulk")) {
    decodeBulkCopy(d);
  } else if (d.take("mbarrier")) {
    decodeCopyArrival(d);
  } else if (d.take("commit_group")) {
    d.addStep(runCommit, {});
  } else if (d.take("wait_group")) {
    d.addStep(runWait, d.getConstant(d.getImmediate(0)));
  } else if (d.take("wait_all")) {
    d.addStep(runCommit, {});
    d.addStep(runWait, d.getConstant(0));
  } else {
    decodeCopy(d);
  }
}

llvm::ArrayRef<Opcode> getAsyncCopyOpcodes() {
  static constexpr Opcode opcodes[] = {{"cp", decodeCp}};
  return opcodes;
}

} // namespace gdn::emu
