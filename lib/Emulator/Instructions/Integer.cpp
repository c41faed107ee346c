//===- Integer.cpp - Integer arithmetic -----------------------------------===//

#include "Decode/Decoder.h"
#include "Instructions/Opcodes.h"

namespace gdn::emu {

static Type takeIntegerType(Decoder &d) {
  Type type = d.takeType();
  d.require(type.isInteger() && type.getBits() >= 16);
  return type;
}

static Slot add(Decoder &d, Type type, Slot a, Slot b) {
  return d.applyBits(type, []<class T>(T a, T b) { return a + b; }, a, b);
}

static Slot subtract(Decoder &d, Type type, Slot a, Slot b) {
  return d.applyBits(type, []<class T>(T a, T b) { return a - b; }, a, b);
}

static int32_t saturate(int64_t value) {
  return int32_t(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
}

/// Handles `.cc`, which sets the carry flag, and opcodes that end in "c", which
/// use it. For a subtraction the flag is the borrow.
static Slot addWithCarry(Decoder &d, Type type, Slot a, Slot b,
                         bool subtracts) {
  bool usesCarry = d.getOpcode().ends_with("c"), setsCarry = d.take("cc");
  auto combine = subtracts ? subtract : add;
  Slot result = combine(d, type, a, b);
  if (!usesCarry && !setsCarry)
    return result;

  d.require(type.getBits() >= 32);
  Slot carry = usesCarry ? d.builder.getCarryFlag() : d.getConstant(0);
  result = combine(d, type, result, carry);
  if (setsCarry) {
    // a - b borrows exactly when result + b carries.
    d.applyBits(
        type,
        []<class T>(T sum, T addend, T carry) -> uint64_t {
          return sum < addend || (carry && sum == addend);
        },
        subtracts ? a : result, b, carry);
    d.redirectLastStep(d.builder.getCarryFlag());
  }
  return result;
}

static void decodeAddOrSub(Decoder &d) {
  bool subtracts = d.getOpcode().starts_with("sub");
  Type type = takeIntegerType(d);
  Slot a = d.use(1, type), b = d.use(2, type);
  if (type != types::s32 || !d.take("sat"))
    return d.define(0, type, addWithCarry(d, type, a, b, subtracts));
  auto sum = [](int32_t a, int32_t b) { return saturate(int64_t(a) + b); };
  auto gap = [](int32_t a, int32_t b) { return saturate(int64_t(a) - b); };
  d.define(0, type, subtracts ? d.apply(gap, a, b) : d.apply(sum, a, b));
}

/// The exact product of two `T`s fits in this type.
template <typename T>
using Product = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 8, __int128_t, int64_t>,
    std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>>;

/// Multiplies operands 1 and 2, and widens `type` for `.wide`.
static Slot multiply(Decoder &d, Type &type) {
  Slot a = d.use(1, type), b = d.use(2, type);
  if (d.take("lo"))
    return d.applyBits(type, []<class T>(T a, T b) { return a * b; }, a, b);
  if (d.take("hi"))
    return d.applyInteger(
        type,
        []<class T>(T a, T b) { return T(Product<T>(a) * b >> 8 * sizeof(T)); },
        a, b);
  d.require(d.take("wide") && type.getBits() < 64);
  Slot product = d.applyInteger(
      type, []<class T>(T a, T b) { return uint64_t(a) * uint64_t(b); }, a, b);
  type.elementBits *= 2;
  return product;
}

static void decodeMul(Decoder &d) {
  Type type = takeIntegerType(d);
  Slot product = multiply(d, type);
  d.define(0, type, product);
}

static void decodeMad(Decoder &d) {
  Type type = takeIntegerType(d);
  Slot product = multiply(d, type);
  d.define(0, type,
           addWithCarry(d, type, product, d.use(3, type), /*subtracts=*/false));
}

static void decodeMul24(Decoder &d) {
  Type type = takeIntegerType(d);
  d.require(type.getBits() == 32);
  Slot result = d.applyInteger(
      type,
      []<class T>(T a, T b, bool isHigh) {
        uint64_t product = uint64_t(T(a << 8) >> 8) * uint64_t(T(b << 8) >> 8);
        return uint32_t(isHigh ? product >> 16 : product);
      },
      d.use(1, type), d.use(2, type),
      d.getConstant(d.expectOneOf({"lo", "hi"})));
  if (d.getOpcode() == "mad24")
    result = add(d, type, result, d.use(3, type));
  d.define(0, type, result);
}

template <typename Lambda>
static void decodeBinary(Decoder &d, Lambda lambda) {
  Type type = takeIntegerType(d);
  d.define(0, type,
           d.applyInteger(type, lambda, d.use(1, type), d.use(2, type)));
}

// Division by zero has an unspecified result and does not trap.
static void decodeDiv(Decoder &d) {
  decodeBinary(d, []<class T>(T a, T b) -> T {
    if (std::is_signed_v<T> && b == T(-1))
      return -a;
    return b == 0 ? T(-1) : a / b;
  });
}

static void decodeRem(Decoder &d) {
  decodeBinary(d, []<class T>(T a, T b) -> T {
    if (std::is_signed_v<T> && b == T(-1))
      return 0;
    return b == 0 ? T(-1) : a % b;
  });
}

static void decodeMinOrMax(Decoder &d) {
  Type type = takeIntegerType(d);
  auto min = []<class T>(T a, T b) { return std::min(a, b); };
  auto max = []<class T>(T a, T b) { return std::max(a, b); };
  Slot a = d.use(1, type), b = d.use(2, type);
  Slot result = d.getOpcode() == "min" ? d.applyInteger(type, min, a, b)
                                       : d.applyInteger(type, max, a, b);
  if (d.take("relu"))
    result = d.applyInteger(type, max, result, d.getConstant(0));
  d.define(0, type, result);
}

static void decodeAbs(Decoder &d) {
  Type type = takeIntegerType(d);
  auto abs = []<class T>(T a) -> T { return a > 0 ? a : -a; };
  d.require(type.isSigned());
  d.define(0, type, d.applyInteger(type, abs, d.use(1, type)));
}

static void decodeNeg(Decoder &d) {
  Type type = takeIntegerType(d);
  d.define(0, type, subtract(d, type, d.getConstant(0), d.use(1, type)));
}

static void decodeSad(Decoder &d) {
  Type type = takeIntegerType(d);
  auto distance = []<class T>(T a, T b) -> T { return a < b ? b - a : a - b; };
  Slot gap = d.applyInteger(type, distance, d.use(1, type), d.use(2, type));
  d.define(0, type, add(d, type, gap, d.use(3, type)));
}

llvm::ArrayRef<Opcode> getIntegerOpcodes() {
  static constexpr Opcode opcodes[] = {
      {"abs", decodeAbs},       {"add", decodeAddOrSub},
      {"addc", decodeAddOrSub}, {"div", decodeDiv},
      {"mad", decodeMad},       {"mad24", decodeMul24},
      {"madc", decodeMad},      {"max", decodeMinOrMax},
      {"min", decodeMinOrMax},  {"mul", decodeMul},
      {"mul24", decodeMul24},   {"neg", decodeNeg},
      {"rem", decodeRem},       {"sad", decodeSad},
      {"sub", decodeAddOrSub},  {"subc", decodeAddOrSub}};
  return opcodes;
}

} // namespace gdn::emu
