//===- Decoder.h - Turns one PTX instruction into steps -------------------===//
//
// Each opcode has a function in Instructions/ that reads like its definition:
//
//   static void decodeNot(Decoder &d) {
//     Type type = d.takeType();
//     auto invert = []<class T>(T a) { return ~a; };
//     d.define(0, type, d.applyBits(type, invert, d.use(1, type)));
//   }
//
// A modifier or operand that the function leaves untouched is an error, so no
// form of an instruction is mistaken for another.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_LIB_EMULATOR_DECODE_DECODER_H
#define GDN_LIB_EMULATOR_DECODE_DECODER_H

#include "Decode/KernelBuilder.h"
#include "Decode/Lanewise.h"

namespace gdn::emu {

class Decoder {
public:
  Decoder(KernelBuilder &builder, const ptx::Instruction &syntax);

  void decode();

  /// Reports that this form of the instruction is not implemented.
  void refuse();
  /// Refuses the instruction unless `isImplemented`.
  void require(bool isImplemented) {
    if (!isImplemented)
      refuse();
  }
  /// Reports PTX that no GPU would accept.
  void reject(const Twine &reason);
  void requireArchitecture(unsigned minimum);
  void requireHopperOnly();

  /// \name Modifiers
  /// @{
  StringRef getOpcode() const { return opcode; }
  bool take(StringRef modifier);
  /// Takes modifiers whose order matters.
  bool takeSequence(std::initializer_list<StringRef> sequence);
  /// The index of the alternative that was present.
  std::optional<unsigned> takeOneOf(std::initializer_list<StringRef> choices);
  unsigned expectOneOf(std::initializer_list<StringRef> choices);
  /// Drops every modifier that is one of `hints` or starts with it and "::".
  void dropHints(std::initializer_list<StringRef> hints);
  /// The rest of the first modifier that starts with `prefix`.
  std::optional<StringRef> takeWithPrefix(StringRef prefix);
  /// The first type that is left.
  Type takeType();
  std::optional<Type> peekType() const;
  /// The first space that is left, or `Generic`.
  Space takeSpace();
  /// @}

  /// \name Operands
  /// @{
  size_t getNumOperands() const { return syntax.operands.size(); }
  const ptx::Operand &getOperand(unsigned index);
  /// The `count` elements of a vector. A single one needs no braces.
  llvm::ArrayRef<ptx::Operand> getVector(unsigned index, unsigned count);
  uint64_t getImmediate(unsigned index);

  Slot use(const ptx::Operand &operand, Type type);
  Slot use(unsigned index, Type type) { return use(getOperand(index), type); }
  MemoryOperand useAddress(unsigned index, Space space, unsigned bytes);

  /// The slot of a result, for a step that writes it directly. Write 8- and
  /// 16-bit integers extended to 32 bits, since the register may be wider.
  Slot getResult(const ptx::Operand &operand, Type type);
  /// Makes `value` the result; `value` may not be used afterwards.
  void define(const ptx::Operand &operand, Type type, Slot value);
  void define(unsigned index, Type type, Slot value) {
    define(getOperand(index), type, value);
  }
  /// The halves of `a|b`. The second is `_` if there is only one.
  std::pair<const ptx::Operand &, const ptx::Operand &> getPair(unsigned index);
  static bool isSink(const ptx::Operand &operand) {
    return operand.name == "_";
  }
  /// @}

  /// \name Steps
  /// @{
  Slot getConstant(uint64_t value) { return builder.getConstant(value); }
  Step &addStep(Handler run, llvm::ArrayRef<Slot> slots);
  /// Adds a step whose first slot is a new temporary, and returns that.
  Slot compute(Handler run, unsigned numResultSlots,
               llvm::ArrayRef<Slot> sources);

  /// Makes the step that `compute` just added write to `result` instead.
  void redirectLastStep(Slot result);

  /// Applies a lambda to each lane; see `Lanewise`.
  template <typename Lambda, typename... Slots>
  Slot apply(Lambda, Slots... sources) {
    return computeWith<Lanewise<&Lambda::operator()>>(sources...);
  }

  /// Applies `[]<class T>(...)` for the given `T`.
  template <typename T, typename Lambda, typename... Slots>
  Slot applyAs(Lambda, Slots... sources) {
    return computeWith<Lanewise<&Lambda::template operator()<T>>>(sources...);
  }

  /// The same for the unsigned type of the register that holds a `type`, for
  /// operations in which high bits do not affect low ones.
  template <typename Lambda, typename... Slots>
  Slot applyBits(Type type, Lambda lambda, Slots... sources) {
    return type.getBits() == 64 ? applyAs<uint64_t>(lambda, sources...)
                                : applyAs<uint32_t>(lambda, sources...);
  }

  /// The same for the integer type of that width and signedness.
  template <typename Lambda, typename... Slots>
  Slot applyInteger(Type type, Lambda lambda, Slots... sources) {
    require(type.isInteger() && type.getBits() >= 16);
    bool isSigned = type.isSigned();
    if (type.getBits() == 16)
      return isSigned ? applyAs<int16_t>(lambda, sources...)
                      : applyAs<uint16_t>(lambda, sources...);
    if (type.getBits() == 32)
      return isSigned ? applyAs<int32_t>(lambda, sources...)
                      : applyAs<uint32_t>(lambda, sources...);
    return isSigned ? applyAs<int64_t>(lambda, sources...)
                    : applyAs<uint64_t>(lambda, sources...);
  }

  /// The same for `double` if `type` is f64, and otherwise for `float`.
  template <typename Lambda, typename... Slots>
  Slot applyFloat(Type type, Lambda lambda, Slots... sources) {
    return type == types::f64 ? applyAs<double>(lambda, sources...)
                              : applyAs<float>(lambda, sources...);
  }

  /// Joins two values of `bits` bits each, `low` in the low bits.
  Slot pack(Slot low, Slot high, unsigned bits);
  /// Element `index` of a value whose elements have `bits` bits.
  Slot extract(Slot value, unsigned index, unsigned bits);

  /// Makes the instruction wait for the lanes in `members`.
  void waitForLanes(Slot members, Flow flow = Flow::Converge);
  /// @}

  KernelBuilder &builder;

private:
  template <typename Function, typename... Slots>
  Slot computeWith(Slots... sources) {
    static_assert(sizeof...(sources) == Function::numArguments);
    return compute(&Function::run, Function::numResultSlots, {sources...});
  }

  void checkRegister(StringRef name, const Symbol &symbol, Type type,
                     bool isWrite = false);

  const ptx::Instruction &syntax;
  StringRef opcode;
  llvm::SmallVector<StringRef, 8> modifiers;
  size_t numOperandsUsed = 0;
  /// If the last step came from `compute`: how many slots it writes.
  unsigned numSlotsLastComputed = 0;
  /// 64-bit registers that receive a narrower result, and whether it is signed.
  llvm::SmallVector<std::pair<Slot, bool>> resultsToExtend;
};

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_DECODE_DECODER_H
