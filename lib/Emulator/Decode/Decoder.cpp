//===- Decoder.cpp - Turns one PTX instruction into steps -----------------===//

#include "Decode/Decoder.h"

#include "Instructions/Opcodes.h"

namespace gdn::emu {

using ptx::Operand;

/// Stand in for operands that are missing, so that decoding can go on.
static llvm::ArrayRef<Operand> getSinks(unsigned count) {
  constexpr unsigned longestVector = 256;
  static const std::vector<Operand> sinks(longestVector,
                                          {Operand::Name, false, "_"});
  return llvm::ArrayRef(sinks).take_front(count);
}

template <typename Lambda>
static Handler getHandler(Lambda) {
  return &Lanewise<&Lambda::operator()>::run;
}

Decoder::Decoder(KernelBuilder &builder, const ptx::Instruction &syntax)
    : builder(builder), syntax(syntax) {
  syntax.opcode.split(modifiers, '.');
  opcode = modifiers.front();
  modifiers.erase(modifiers.begin());
}

void Decoder::decode() {
  Instruction &instruction = builder.addInstruction();
  if (syntax.guard) {
    instruction.isGuarded = true;
    instruction.isGuardNegated = syntax.guard->negated;
    instruction.guard =
        use({Operand::Name, false, syntax.guard->name}, types::pred);
  }

  std::optional<Type> type = peekType();
  DecodeFunction function = findOpcode(opcode, type && type->isFloat());
  if (!function)
    return refuse();
  function(*this);
  require(modifiers.empty());
  if (numOperandsUsed < getNumOperands())
    builder.fail(FaultKind::Unsupported,
                 "the emulator does not implement '" + syntax.opcode +
                     "' with " + Twine(getNumOperands()) + " operands");

  for (auto [slot, isSigned] : resultsToExtend)
    addStep(getHandler([](int32_t low) { return low >> 31; }),
            {slot + 1, isSigned ? slot : getConstant(0)});
}

void Decoder::refuse() {
  builder.fail(FaultKind::Unsupported,
               "the emulator does not implement '" + syntax.opcode + "'");
}

void Decoder::reject(const Twine &reason) {
  builder.fail(FaultKind::InvalidPtx, "'" + syntax.opcode + "' " + reason);
}

void Decoder::requireArchitecture(unsigned minimum) {
  if (builder.architecture < minimum)
    reject("needs sm_" + Twine(minimum) + " but the target is sm_" +
           Twine(builder.architecture));
}

void Decoder::requireHopperOnly() {
  if (!builder.isForHopperOnly())
    reject("needs the target sm_90a");
}

bool Decoder::take(StringRef modifier) {
  auto *found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

bool Decoder::takeSequence(std::initializer_list<StringRef> sequence) {
  auto found = std::ranges::search(modifiers, sequence);
  modifiers.erase(found.begin(), found.end());
  return !found.empty();
}

std::optional<unsigned>
Decoder::takeOneOf(std::initializer_list<StringRef> choices) {
  for (const StringRef &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return std::nullopt;
}

unsigned Decoder::expectOneOf(std::initializer_list<StringRef> choices) {
  std::optional<unsigned> choice = takeOneOf(choices);
  require(choice.has_value());
  return choice.value_or(0);
}

void Decoder::dropHints(std::initializer_list<StringRef> hints) {
  llvm::erase_if(modifiers, [&](StringRef modifier) {
    return llvm::is_contained(hints, modifier.split("::").first);
  });
}

std::optional<StringRef> Decoder::takeWithPrefix(StringRef prefix) {
  for (StringRef modifier : modifiers) {
    if (modifier.starts_with(prefix)) {
      take(modifier);
      return modifier.drop_front(prefix.size());
    }
  }
  return std::nullopt;
}

Type Decoder::takeType() {
  for (StringRef modifier : modifiers) {
    if (std::optional<Type> type = Type::parse(modifier)) {
      take(modifier);
      return *type;
    }
  }
  refuse();
  return types::b32;
}

std::optional<Type> Decoder::peekType() const {
  for (StringRef modifier : modifiers)
    if (std::optional<Type> type = Type::parse(modifier))
      return type;
  return std::nullopt;
}

Space Decoder::takeSpace() {
  for (StringRef modifier : modifiers) {
    std::optional<Space> space = parseSpace(modifier);
    if (space && space != Space::Register) {
      take(modifier);
      return *space;
    }
  }
  return Space::Generic;
}

const Operand &Decoder::getOperand(unsigned index) {
  numOperandsUsed = std::max<size_t>(numOperandsUsed, index + 1);
  if (index < getNumOperands())
    return syntax.operands[index];
  reject("needs more than " + Twine(getNumOperands()) + " operands");
  return getSinks(1).front();
}

llvm::ArrayRef<Operand> Decoder::getVector(unsigned index, unsigned count) {
  const Operand &operand = getOperand(index);
  llvm::ArrayRef<Operand> elements = operand;
  if (operand.kind == Operand::Vector)
    elements = operand.elements;
  if (elements.size() == count)
    return elements;
  reject("needs " + Twine(count) + " elements in operand " + Twine(index + 1) +
         " but has " + Twine(elements.size()));
  return getSinks(count);
}

uint64_t Decoder::getImmediate(unsigned index) {
  const Operand &operand = getOperand(index);
  if (operand.kind != Operand::Integer)
    reject("needs an integer constant as operand " + Twine(index + 1));
  return operand.value;
}

std::pair<const Operand &, const Operand &> Decoder::getPair(unsigned index) {
  const Operand &operand = getOperand(index);
  if (operand.kind == Operand::Pair)
    return {operand.elements[0], operand.elements[1]};
  return {operand, getSinks(1).front()};
}

void Decoder::checkRegister(StringRef name, const Symbol &symbol, Type type,
                            bool isWrite) {
  if (symbol.type.getBits() == 32)
    builder.noteUse(symbol.slot, isWrite);
  if ((symbol.type == types::pred) != (type == types::pred) ||
      symbol.type.getBits() < type.getBits())
    reject("needs " +
           (type == types::pred
                ? "a predicate"
                : "a register of " + std::to_string(type.getBits()) + " bits") +
           " where it has '" + name + "'");
}

Slot Decoder::use(const Operand &operand, Type type) {
  if (std::optional<uint64_t> bits = operand.getBitsAs(type))
    return getConstant(*bits);
  if (operand.kind != Operand::Name) {
    reject("has an operand that is neither a register nor a constant of its "
           "type");
    return getConstant(0);
  }
  Symbol symbol = builder.lookUp(operand.name);
  if (symbol.space == Space::Register)
    checkRegister(operand.name, symbol, type);
  if (operand.negated)
    return apply([](uint32_t a) { return ~a; }, symbol.slot);
  if (operand.value != 0)
    return applyBits(
        type, []<class T>(T a, T b) { return a + b; }, symbol.slot,
        getConstant(operand.value));
  return symbol.slot;
}

MemoryOperand Decoder::useAddress(unsigned index, Space space, unsigned bytes) {
  MemoryOperand memory = {.space = space, .bytes = uint8_t(bytes)};
  const Operand &operand = getOperand(index);
  if (operand.kind != Operand::Address || operand.elements.size() != 1) {
    reject("needs an address as operand " + Twine(index + 1));
    return memory;
  }
  const Operand &address = operand.elements.front();
  if (address.kind != Operand::Name) {
    memory.base = use(address, types::b64);
    return memory;
  }

  Symbol symbol = builder.lookUp(address.name);
  memory.base = symbol.slot;
  if (symbol.space == Space::Register) {
    bool isWide = space == Space::Generic || space == Space::Global;
    checkRegister(address.name, symbol, isWide ? types::b64 : types::b32);
  } else {
    bool isCallArgument = space == Space::Param && symbol.space == Space::Local;
    if (space != Space::Generic && space != symbol.space && !isCallArgument)
      reject("names '" + address.name + "', which is in another state space");
    memory.space = symbol.space;
  }
  memory.offset = int32_t(address.value);
  if (memory.offset != int64_t(address.value))
    reject("has an offset that does not fit in 32 bits");
  return memory;
}

Slot Decoder::getResult(const Operand &operand, Type type) {
  if (isSink(operand))
    return builder.makeTemporary();
  if (operand.kind != Operand::Name) {
    reject("needs a register for its result");
    return builder.makeTemporary();
  }
  Symbol symbol = builder.lookUp(operand.name);
  if (!symbol.isWritable)
    reject("cannot write to '" + operand.name + "'");
  checkRegister(operand.name, symbol, type, /*isWrite=*/true);
  if (symbol.type.getBits() == 64 && type.getBits() < 64)
    resultsToExtend.emplace_back(symbol.slot, type.isSigned());
  return symbol.slot;
}

void Decoder::define(const Operand &operand, Type type, Slot value) {
  Slot result = getResult(operand, type);
  unsigned numSlots = type.getBits() == 64 ? 2 : 1;
  if (numSlotsLastComputed == numSlots &&
      builder.getLastStep().slots.front() == value)
    return redirectLastStep(result);
  for (unsigned i = 0; i < numSlots; ++i)
    addStep(getHandler([](uint32_t a) { return a; }), {result + i, value + i});
}

Step &Decoder::addStep(Handler run, llvm::ArrayRef<Slot> slots) {
  numSlotsLastComputed = 0;
  return builder.addStep(run, slots);
}

Slot Decoder::compute(Handler run, unsigned numResultSlots,
                      llvm::ArrayRef<Slot> sources) {
  Slot result = builder.makeTemporary();
  addStep(run, result).slots.append(sources.begin(), sources.end());
  numSlotsLastComputed = numResultSlots;
  return result;
}

void Decoder::redirectLastStep(Slot result) {
  builder.getLastStep().slots.front() = result;
  numSlotsLastComputed = 0;
}

Slot Decoder::pack(Slot low, Slot high, unsigned bits) {
  if (bits == 8)
    return apply([](uint8_t a, uint32_t b) { return a | b << 8; }, low, high);
  if (bits == 16)
    return apply([](uint16_t a, uint32_t b) { return a | b << 16; }, low, high);
  return apply([](uint32_t a, uint32_t b) { return a | uint64_t(b) << 32; },
               low, high);
}

Slot Decoder::extract(Slot value, unsigned index, unsigned bits) {
  Slot word = value + index * bits / 32;
  for (unsigned shift = index * bits % 32; shift != 0;) {
    word = shift >= 16 ? apply([](uint32_t a) { return a >> 16; }, word)
                       : apply([](uint32_t a) { return a >> 8; }, word);
    shift -= shift >= 16 ? 16 : 8;
  }
  return word;
}

void Decoder::waitForLanes(Slot members, Flow flow) {
  builder.getInstruction().flow = flow;
  builder.getInstruction().members = members;
}

} // namespace gdn::emu
