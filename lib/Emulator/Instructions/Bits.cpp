//===- Bits.cpp - Logic, shifts and bit fields ----------------------------===//

#include "Decode/Decoder.h"
#include "Instructions/Opcodes.h"

#include "llvm/Support/MathExtras.h"

namespace gdn::emu {

using types::b32;

template <typename T>
static constexpr uint32_t bitsOf = 8 * sizeof(T);

/// The lowest `count` bits, for any count.
template <typename T>
static T getLowMask(uint32_t count) {
  return count >= bitsOf<T> ? ~T(0) : (T(1) << count) - 1;
}

template <typename T>
static T shiftLeft(T value, uint32_t amount) {
  return amount >= bitsOf<T> ? 0 : value << amount;
}

template <typename T>
static T shiftRight(T value, uint32_t amount) {
  if (std::is_unsigned_v<T> && amount >= bitsOf<T>)
    return 0;
  return value >> std::min(amount, bitsOf<T> - 1);
}

static Type takeWordType(Decoder &d) {
  Type type = d.takeType();
  d.require(type.isInteger() && type.getBits() >= 32);
  return type;
}

template <typename Lambda>
static void decodeLogic(Decoder &d, Lambda lambda) {
  Type type = d.takeType();
  d.require(!type.isFloat());
  d.define(0, type, d.applyBits(type, lambda, d.use(1, type), d.use(2, type)));
}

static void decodeAnd(Decoder &d) {
  decodeLogic(d, []<class T>(T a, T b) { return a & b; });
}

static void decodeOr(Decoder &d) {
  decodeLogic(d, []<class T>(T a, T b) { return a | b; });
}

static void decodeXor(Decoder &d) {
  decodeLogic(d, []<class T>(T a, T b) { return a ^ b; });
}

static void decodeNot(Decoder &d) {
  Type type = d.takeType();
  auto invert = []<class T>(T a) { return ~a; };
  d.define(0, type, d.applyBits(type, invert, d.use(1, type)));
}

static void decodeCnot(Decoder &d) {
  Type type = d.takeType();
  auto isZero = []<class T>(T a) { return T(a == 0); };
  d.define(0, type, d.applyInteger(type, isZero, d.use(1, type)));
}

static void decodeLop3(Decoder &d) {
  auto lookUp = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; ++row)
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) &
                -(table >> row & 1);
    return result;
  };
  d.require(d.takeType() == b32);
  d.define(0, b32,
           d.apply(lookUp, d.use(1, b32), d.use(2, b32), d.use(3, b32),
                   d.getConstant(d.getImmediate(4))));
}

static void decodeShl(Decoder &d) {
  Type type = d.takeType();
  auto shift = []<class T>(T a, uint32_t n) { return shiftLeft(a, n); };
  d.define(0, type, d.applyBits(type, shift, d.use(1, type), d.use(2, b32)));
}

static void decodeShr(Decoder &d) {
  Type type = d.takeType();
  auto shift = []<class T>(T a, uint32_t n) { return shiftRight(a, n); };
  d.define(0, type, d.applyInteger(type, shift, d.use(1, type), d.use(2, b32)));
}

/// Applies `.clamp` or `.wrap` to a bit position.
static Slot limitPosition(Decoder &d, bool wraps, Slot position) {
  if (wraps)
    return d.apply([](uint32_t n) { return n % 32; }, position);
  return d.apply([](uint32_t n) { return std::min(n, 32U); }, position);
}

static void decodeShf(Decoder &d) {
  d.require(d.takeType() == b32);
  bool isRight = d.expectOneOf({"l", "r"});
  bool wraps = d.expectOneOf({"clamp", "wrap"});
  auto funnel = [](uint64_t pair, uint32_t n, bool isRight) {
    return uint32_t(shiftRight(pair, isRight ? n : 32 - n));
  };
  Slot pair = d.pack(d.use(1, b32), d.use(2, b32), 32);
  d.define(0, b32,
           d.apply(funnel, pair, limitPosition(d, wraps, d.use(3, b32)),
                   d.getConstant(isRight)));
}

static void decodeBmsk(Decoder &d) {
  d.require(d.takeType() == b32);
  bool wraps = d.expectOneOf({"clamp", "wrap"});
  auto makeMask = [](uint32_t position, uint32_t length) {
    return shiftLeft(getLowMask<uint32_t>(length), position);
  };
  d.define(0, b32,
           d.apply(makeMask, limitPosition(d, wraps, d.use(1, b32)),
                   limitPosition(d, wraps, d.use(2, b32))));
}

static constexpr auto extractField = []<class T>(T a, uint8_t position,
                                                 uint8_t length) -> T {
  // A signed shift repeats the top bit, as `bfe` does past the end of `a`.
  T field = shiftRight(a, position);
  if (length == 0 || length >= bitsOf<T>)
    return length == 0 ? 0 : field;
  uint32_t excess = bitsOf<T> - length;
  return T(field << excess) >> excess;
};

static void decodeBfe(Decoder &d) {
  Type type = takeWordType(d);
  d.define(0, type,
           d.applyInteger(type, extractField, d.use(1, type), d.use(2, b32),
                          d.use(3, b32)));
}

static void decodeSzext(Decoder &d) {
  Type type = takeWordType(d);
  bool wraps = d.expectOneOf({"clamp", "wrap"});
  d.define(0, type,
           d.applyInteger(type, extractField, d.use(1, type), d.getConstant(0),
                          limitPosition(d, wraps, d.use(2, b32))));
}

static void decodeBfi(Decoder &d) {
  Type type = takeWordType(d);
  auto insert = []<class T>(T field, T base, uint8_t position, uint8_t length) {
    T mask = shiftLeft(getLowMask<T>(length), position);
    return (base & ~mask) | (shiftLeft(field, position) & mask);
  };
  d.define(0, type,
           d.applyBits(type, insert, d.use(1, type), d.use(2, type),
                       d.use(3, b32), d.use(4, b32)));
}

static void decodePrmt(Decoder &d) {
  d.require(d.takeType() == b32);
  auto permute = [](uint32_t low, uint32_t high, uint32_t selectors) {
    uint64_t bytes = low | uint64_t(high) << 32;
    uint32_t result = 0;
    for (unsigned i = 0; i < 4; ++i, selectors >>= 4) {
      auto byte = int8_t(bytes >> 8 * (selectors & 7));
      result |= uint32_t(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
    }
    return result;
  };
  d.define(0, b32,
           d.apply(permute, d.use(1, b32), d.use(2, b32), d.use(3, b32)));
}

static void decodePopc(Decoder &d) {
  Type type = takeWordType(d);
  auto count = []<class T>(T a) { return std::popcount(a); };
  d.define(0, b32, d.applyBits(type, count, d.use(1, type)));
}

static void decodeClz(Decoder &d) {
  Type type = takeWordType(d);
  auto count = []<class T>(T a) { return std::countl_zero(a); };
  d.define(0, b32, d.applyBits(type, count, d.use(1, type)));
}

static void decodeBfind(Decoder &d) {
  Type type = takeWordType(d);
  auto find = []<class T>(T a, bool isSigned, bool givesShift) -> uint32_t {
    if (isSigned && a >> (bitsOf<T> - 1))
      a = ~a;
    uint32_t zeros = std::countl_zero(a);
    return a == 0 ? ~0U : givesShift ? zeros : bitsOf<T> - 1 - zeros;
  };
  d.define(0, b32,
           d.applyBits(type, find, d.use(1, type),
                       d.getConstant(type.isSigned()),
                       d.getConstant(d.take("shiftamt"))));
}

static void decodeBrev(Decoder &d) {
  Type type = takeWordType(d);
  auto reverse = []<class T>(T a) { return llvm::reverseBits(a); };
  d.define(0, type, d.applyBits(type, reverse, d.use(1, type)));
}

llvm::ArrayRef<Opcode> getBitOpcodes() {
  static constexpr Opcode opcodes[] = {
      {"and", decodeAnd},     {"bfe", decodeBfe},     {"bfi", decodeBfi},
      {"bfind", decodeBfind}, {"bmsk", decodeBmsk},   {"brev", decodeBrev},
      {"clz", decodeClz},     {"cnot", decodeCnot},   {"lop3", decodeLop3},
      {"not", decodeNot},     {"or", decodeOr},       {"popc", decodePopc},
      {"prmt", decodePrmt},   {"shf", decodeShf},     {"shl", decodeShl},
      {"shr", decodeShr},     {"szext", decodeSzext}, {"xor", decodeXor}};
  return opcodes;
}

} // namespace gdn::emu
