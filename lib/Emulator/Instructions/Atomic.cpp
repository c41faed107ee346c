//===- Atomic.cpp - atom, red and fences ----------------------------------===//

#include "Instructions/Numerics.h"
#include "Instructions/Opcodes.h"
#include "Instructions/Qualifiers.h"
#include "Machine/MemoryPort.h"

#include "llvm/Support/MathExtras.h"

#include <cstring>

namespace gdn::emu {

namespace {
enum class AtomicOp : uint8_t {
  Add,
  Min,
  Max,
  And,
  Or,
  Xor,
  Exch,
  Cas,
  Inc,
  Dec,
};
} // namespace

static uint64_t addFloats(Type type, uint64_t a, uint64_t b, bool flushes) {
  if (type == types::f64)
    return std::bit_cast<uint64_t>(std::bit_cast<double>(a) +
                                   std::bit_cast<double>(b));
  if (type == types::f32) {
    auto flush = [&](float x) { return flushes ? flushSubnormal(x) : x; };
    float sum = flush(std::bit_cast<float>(uint32_t(a))) +
                flush(std::bit_cast<float>(uint32_t(b)));
    return std::bit_cast<uint32_t>(canonicalize(flush(sum)));
  }
  auto addHalves = [&](uint16_t x, uint16_t y) {
    return type.kind == Type::BFloat ? roundToBf16(widenBf16(x) + widenBf16(y))
                                     : roundToF16(widenF16(x) + widenF16(y));
  };
  return addHalves(a, b) | addHalves(a >> 16, b >> 16) << 16;
}

static uint64_t combineIntegers(AtomicOp op, Type type, uint64_t old,
                                uint64_t b, uint64_t c) {
  unsigned bits = type.getBits();
  bool isLess = type.isSigned() ? llvm::SignExtend64(old, bits) <
                                      llvm::SignExtend64(b, bits)
                                : old < b;
  switch (op) {
  case AtomicOp::Add:
    return old + b;
  case AtomicOp::Min:
    return isLess ? old : b;
  case AtomicOp::Max:
    return isLess ? b : old;
  case AtomicOp::And:
    return old & b;
  case AtomicOp::Or:
    return old | b;
  case AtomicOp::Xor:
    return old ^ b;
  case AtomicOp::Exch:
    return b;
  case AtomicOp::Cas:
    return old == b ? c : old;
  case AtomicOp::Inc:
    return old >= b ? 0 : old + 1;
  case AtomicOp::Dec:
    return old == 0 || old > b ? b : old - 1;
  }
  llvm_unreachable("unknown atomic operation");
}

/// Slots: the operation, the type, `c`, then a result and `b` for each element.
static Error runAtomic(Warp &warp, const Step &step, LaneMask lanes) {
  auto op = AtomicOp(warp[step.slots[0]][0]);
  Type type = Type::unpack(warp[step.slots[1]][0]);
  bool isWide = type.getBits() == 64;
  MemoryPort port(warp, step.memory);
  for (unsigned lane : EachLane(lanes)) {
    auto read = [&](Slot slot) {
      return isWide ? warp.read64(slot, lane)
                    : warp[slot][lane] & llvm::maxUIntN(type.getBits());
    };
    std::byte *target = nullptr;
    if (Error error = port.update(lane).moveInto(target))
      return error;
    // Sums of f32 are flushed in global memory but not in shared memory.
    bool flushes = step.memory.space != Space::Shared &&
                   getSpaceOf(port.getAddress(lane)) == Space::Global;
    for (size_t i = 3; i < step.slots.size(); i += 2) {
      uint64_t old = 0, b = read(step.slots[i + 1]);
      std::memcpy(&old, target, type.getBytes());
      uint64_t value = type.isFloat() ? addFloats(type, old, b, flushes)
                                      : combineIntegers(op, type, old, b,
                                                        read(step.slots[2]));
      std::memcpy(target, &value, type.getBytes());
      target += type.getBytes();
      if (isWide)
        setLane(&warp[step.slots[i]], lane, old);
      else
        setLane(&warp[step.slots[i]], lane, uint32_t(old));
    }
  }
  return Error::success();
}

static void decodeAtomic(Decoder &d) {
  bool hasResult = d.getOpcode() == "atom";
  auto op = AtomicOp(d.expectOneOf(
      {"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"}));
  Type type = d.takeType();
  unsigned length = takeVectorLength(d), bytes = length * type.getBytes();
  if (length > 1 || type.kind == Type::BFloat)
    d.requireArchitecture(90);
  if (type.isFloat())
    d.require(op == AtomicOp::Add &&
              (type.isHalf() ? d.take("noftz")
                             : type == types::f32 || type == types::f64));
  d.require(bytes >= 2 && bytes <= 16);
  takeOrdering(d);
  dropCacheHints(d);

  unsigned address = hasResult ? 1 : 0;
  MemoryOperand memory = d.useAddress(address, d.takeSpace(), bytes);
  llvm::SmallVector<Slot> slots = {
      d.getConstant(uint8_t(op)), d.getConstant(type.pack()),
      op == AtomicOp::Cas ? d.use(address + 2, type) : d.getConstant(0)};
  for (unsigned i = 0; i < length; ++i) {
    slots.push_back(hasResult ? d.getResult(d.getVector(0, length)[i], type)
                              : d.builder.makeTemporary());
    slots.push_back(d.use(d.getVector(address + 1, length)[i], type));
  }
  d.addStep(runAtomic, slots).memory = memory;
}

static Error runProxyFence(Warp &warp, const Step &, LaneMask lanes) {
  warp.clock.fence(lanes);
  return Error::success();
}

/// Sequential consistency leaves a fence within one proxy nothing to do.
static void decodeFence(Decoder &d) {
  if (d.takeSequence({"proxy", "async"})) {
    d.requireArchitecture(90);
    d.takeOneOf({"shared::cta", "shared::cluster"});
    if (!d.take("global"))
      d.addStep(runProxyFence, {});
    return;
  }
  if (d.take("mbarrier_init"))
    d.requireArchitecture(90);
  takeOrdering(d);
  d.take("gl");
}

llvm::ArrayRef<Opcode> getAtomicOpcodes() {
  static constexpr Opcode opcodes[] = {{"atom", decodeAtomic},
                                       {"fence", decodeFence},
                                       {"membar", decodeFence},
                                       {"red", decodeAtomic}};
  return opcodes;
}

} // namespace gdn::emu
