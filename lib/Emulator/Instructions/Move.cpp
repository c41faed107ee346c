//===- Move.cpp - Moves, loads, stores and addresses ----------------------===//

#include "Instructions/Opcodes.h"
#include "Instructions/Qualifiers.h"
#include "Machine/MemoryPort.h"

namespace gdn::emu {

using ptx::Operand;
using types::b64;

static constexpr unsigned maxAccessBytes = 32;

/// The type of each of the parts that `mov` packs into a `type`.
static Type getPartType(Decoder &d, Type type, size_t numParts) {
  if ((numParts != 1 && numParts != 2 && numParts != 4) ||
      type.getBits() / numParts < 8) {
    d.reject("cannot be split into " + Twine(numParts) + " parts");
    return types::b32;
  }
  return {Type::Bits, uint8_t(type.getBits() / numParts)};
}

static Slot packParts(Decoder &d, llvm::ArrayRef<Operand> parts, Type type) {
  if (parts.size() == 1)
    return d.use(parts.front(), type);
  size_t half = parts.size() / 2;
  return d.pack(packParts(d, parts.take_front(half), type),
                packParts(d, parts.drop_front(half), type),
                half * type.getBits());
}

static void decodeMov(Decoder &d) {
  Type type = d.takeType();
  const Operand &to = d.getOperand(0), &from = d.getOperand(1);
  if (from.kind == Operand::Vector && !from.elements.empty()) {
    Type part = getPartType(d, type, from.elements.size());
    return d.define(to, type, packParts(d, from.elements, part));
  }
  Slot value = d.use(from, type);
  if (to.kind != Operand::Vector) {
    d.builder.getInstruction().isCopy = type.getBits() == 32;
    return d.define(to, type, value);
  }
  Type part = getPartType(d, type, to.elements.size());
  for (unsigned i = 0; i < to.elements.size(); ++i)
    d.define(to.elements[i], part, d.extract(value, i, part.getBits()));
}

/// Loads one `T` into each slot.
template <typename T>
static Error runLoad(Warp &warp, const Step &step, LaneMask lanes) {
  MemoryPort port(warp, step.memory);
  for (unsigned lane : EachLane(lanes)) {
    T values[maxAccessBytes / sizeof(T)];
    if (Error error = port.read(lane, values))
      return error;
    for (size_t i = 0; i < step.slots.size(); ++i)
      setLane(&warp[step.slots[i]], lane, values[i]);
  }
  return Error::success();
}

template <typename T>
static Error runStore(Warp &warp, const Step &step, LaneMask lanes) {
  MemoryPort port(warp, step.memory);
  for (unsigned lane : EachLane(lanes)) {
    T values[maxAccessBytes / sizeof(T)];
    for (size_t i = 0; i < step.slots.size(); ++i)
      values[i] = T(warp[step.slots[i]][lane]);
    if (Error error = port.write(lane, values))
      return error;
  }
  return Error::success();
}

static Handler getLoadHandler(Type type) {
  if (type.getBits() == 8)
    return type.isSigned() ? runLoad<int8_t> : runLoad<uint8_t>;
  if (type.getBits() == 16)
    return type.isSigned() ? runLoad<int16_t> : runLoad<uint16_t>;
  return runLoad<uint32_t>;
}

static Handler getStoreHandler(Type type) {
  return type.getBits() == 8    ? runStore<uint8_t>
         : type.getBits() == 16 ? runStore<uint16_t>
                                : runStore<uint32_t>;
}

static void decodeLoadOrStore(Decoder &d) {
  bool isStore = d.getOpcode() == "st";
  Type type = d.takeType();
  unsigned length = takeVectorLength(d), bytes = length * type.getBytes();
  MemoryOperand memory = d.useAddress(isStore ? 0 : 1, d.takeSpace(), bytes);
  memory.isStrong = takeOrdering(d);
  dropCacheHints(d);
  if (bytes == 0 || bytes > (memory.space == Space::Global ? 32 : 16))
    return d.refuse();
  if (bytes == 32)
    d.requireArchitecture(100);

  llvm::SmallVector<Slot> slots;
  for (const Operand &element : d.getVector(isStore ? 1 : 0, length)) {
    slots.push_back(isStore ? d.use(element, type)
                            : d.getResult(element, type));
    if (type.getBits() == 64)
      slots.push_back(slots.back() + 1);
  }
  Handler run = isStore ? getStoreHandler(type) : getLoadHandler(type);
  d.addStep(run, slots).memory = memory;
}

static void decodeCvta(Decoder &d) {
  bool leavesGeneric = d.take("to");
  uint64_t base = getWindowBase(d.takeSpace());
  d.require(d.takeType().getBits() == 64);
  d.define(0, b64,
           d.apply([](uint64_t a, uint64_t b) { return a + b; }, d.use(1, b64),
                   d.getConstant(leavesGeneric ? -base : base)));
}

static void decodeIsspacep(Decoder &d) {
  auto isIn = [](uint64_t address, uint8_t space) {
    return getSpaceOf(address) == Space(space);
  };
  d.define(0, types::pred,
           d.apply(isIn, d.use(1, b64), d.getConstant(uint8_t(d.takeSpace()))));
}

/// There is no cache, and a prefetch never faults.
static void decodePrefetch(Decoder &d) {
  d.take("tensormap");
  d.useAddress(0, d.takeSpace(), 1);
  dropCacheHints(d);
}

/// A policy is opaque, and only ever a hint.
static void decodeCreatePolicy(Decoder &d) {
  d.require(d.take("fractional") && d.takeType() == b64);
  dropCacheHints(d);
  if (d.getNumOperands() == 2)
    d.use(1, types::f32);
  d.define(0, b64, d.getConstant(0));
}

llvm::ArrayRef<Opcode> getMoveOpcodes() {
  static constexpr Opcode opcodes[] = {
      {"createpolicy", decodeCreatePolicy}, {"cvta", decodeCvta},
      {"isspacep", decodeIsspacep},         {"ld", decodeLoadOrStore},
      {"ldu", decodeLoadOrStore},           {"mov", decodeMov},
      {"prefetch", decodePrefetch},         {"st", decodeLoadOrStore}};
  return opcodes;
}

} // namespace gdn::emu
