//===- Float.cpp - Floating-point arithmetic ------------------------------===//
//
// 16-bit operations are done in f32 and rounded again, which is exact for all
// but `fma`: f32 has more than twice their precision. Approximate instructions
// give the correctly rounded result, which is within their error bounds.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Numerics.h"
#include "Instructions/Opcodes.h"

#include <cfenv>

namespace gdn::emu {

static Error setHostRounding(Warp &warp, const Step &step, LaneMask) {
  static constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD,
                                  FE_UPWARD};
  std::fesetround(modes[warp[step.slots[0]][0]]);
  return Error::success();
}

static Type takeArithmeticType(Decoder &d) {
  Type type = d.takeType();
  d.require(type.kind == Type::Float || type.kind == Type::BFloat);
  if (type.getElement() == types::f32 && type.count == 2)
    d.requireArchitecture(100);
  return type;
}

/// Defines operand 0 from `getElement(i)`, for each element of `type`.
static void defineElements(Decoder &d, Type type,
                           llvm::function_ref<Slot(unsigned)> getElement) {
  Slot result = getElement(0);
  if (type.count == 2)
    result = d.pack(result, getElement(1), type.elementBits);
  d.define(0, type, result);
}

/// Computes in f32, or in f64 if that is the type.
using Operation = llvm::function_ref<Slot(Type, llvm::ArrayRef<Slot>)>;

/// Surrounds `operation` with all that the modifiers and the type ask for.
static void decodeArithmetic(Decoder &d, unsigned numSources,
                             Operation operation) {
  Type type = takeArithmeticType(d), element = type.getElement();
  // In the mixed forms, such as `fma.rn.f32.bf16`, all sources but the last
  // have the second type.
  Type leadingType = type;
  if (d.peekType()) {
    leadingType = d.takeType();
    d.require(type == types::f32 && leadingType.isHalf() &&
              leadingType.count == 1 &&
              llvm::is_contained({"add", "sub", "fma"}, d.getOpcode()));
    d.requireArchitecture(100);
  }
  Type wide = type == types::f64 ? type : types::f32;
  Rounding rounding = takeRounding(d).value_or(Rounding::Nearest);
  bool isDirected = rounding != Rounding::Nearest;
  bool flushes = d.take("ftz"), saturates = d.take("sat");
  d.require(!(isDirected && type.isHalf()));

  defineElements(d, type, [&](unsigned index) {
    llvm::SmallVector<Slot, 3> sources;
    for (unsigned i = 1; i <= numSources; ++i)
      sources.push_back(
          useFloat(d, i, i < numSources ? leadingType : type, index, flushes));
    if (isDirected)
      d.addStep(setHostRounding, d.getConstant(uint8_t(rounding)));
    Slot result = operation(wide, sources);
    if (isDirected)
      d.addStep(setHostRounding, d.getConstant(uint8_t(Rounding::Nearest)));
    if (saturates)
      result = saturate(d, wide, result);
    result = convertFloat(d, result, wide, element);
    return flushes ? flushToZero(d, element, result) : result;
  });
}

/// `Function` is `[]<class T>(T a)`.
template <typename Function>
static void decodeUnary(Decoder &d, Function) {
  decodeArithmetic(d, 1, [&](Type type, llvm::ArrayRef<Slot> in) {
    auto lambda = []<class T>(T a) { return canonicalize(T(Function()(a))); };
    return d.applyFloat(type, lambda, in[0]);
  });
}

template <typename Function>
static void decodeBinary(Decoder &d, Function) {
  decodeArithmetic(d, 2, [&](Type type, llvm::ArrayRef<Slot> in) {
    auto lambda = []<class T>(T a, T b) {
      return canonicalize(Function()(a, b));
    };
    return d.applyFloat(type, lambda, in[0], in[1]);
  });
}

static void requireSm90ForBf16(Decoder &d) {
  if (d.peekType().value_or(Type()).kind == Type::BFloat)
    d.requireArchitecture(90);
}

template <typename Function>
static void decodeBasic(Decoder &d) {
  requireSm90ForBf16(d);
  decodeBinary(d, Function());
}

static void decodeDiv(Decoder &d) {
  if (!d.take("approx")) {
    d.take("full");
    return decodeBinary(d, std::divides());
  }
  // The hardware multiplies by a reciprocal that it flushes to zero.
  decodeBinary(d, []<class T>(T a, T b) {
    return std::abs(b) > T(0x1p126) ? a * std::copysign(T(0), b) : a / b;
  });
}

GDN_EMULATOR_HOT static void fuseLanes(Lanes &__restrict result, const Lanes &a,
                                       const Lanes &b, const Lanes &c) {
  for (unsigned lane = 0; lane < warpSize; ++lane)
    setLane(&result, lane,
            canonicalize(std::fma(getLane<float>(&a, lane),
                                  getLane<float>(&b, lane),
                                  getLane<float>(&c, lane))));
}

static Error runFmaF32(Warp &warp, const Step &step, LaneMask lanes) {
  Lanes result;
  fuseLanes(result, warp[step.slots[1]], warp[step.slots[2]],
            warp[step.slots[3]]);
  warp.write(step.slots[0], result, lanes);
  return Error::success();
}

static void decodeHalfFma(Decoder &d) {
  Type type = takeArithmeticType(d), element = type.getElement();
  d.require(d.take("rn"));
  bool flushes = d.take("ftz");
  bool saturates = d.take("sat"), rectifies = d.take("relu");
  auto flush = [&](Slot a) { return flushes ? flushToZero(d, element, a) : a; };
  auto fuse = [](uint16_t a, uint16_t b, uint16_t c, uint32_t type) {
    return fuseSlowly(a, b, c, Type::unpack(type));
  };
  defineElements(d, type, [&](unsigned index) {
    auto use = [&](unsigned i) {
      return flush(d.extract(d.use(i, type), index, 16));
    };
    Slot result = flush(
        d.apply(fuse, use(1), use(2), use(3), d.getConstant(element.pack())));
    if (!saturates && !rectifies)
      return result;
    result = convertFloat(d, result, element, types::f32);
    result = saturates ? saturate(d, types::f32, result) : rectify(d, result);
    return convertFloat(d, result, types::f32, element);
  });
}

static void decodeFma(Decoder &d) {
  if (d.peekType().value_or(Type()).isHalf())
    return decodeHalfFma(d);
  decodeArithmetic(d, 3, [&](Type type, llvm::ArrayRef<Slot> in) {
    if (type == types::f32)
      return d.compute(runFmaF32, 1, in);
    auto fuse = [](double a, double b, double c) { return std::fma(a, b, c); };
    return d.apply(fuse, in[0], in[1], in[2]);
  });
}

template <bool IsMax>
static void decodeMinOrMax(Decoder &d) {
  bool keepsNan = d.take("NaN");
  bool xorsSigns = d.take("xorsign"), usesMagnitudes = d.take("abs");
  auto choose = []<class T>(T a, T b, bool keepsNan) {
    return chooseExtreme<IsMax>(a, b, keepsNan);
  };
  auto abs = []<class T>(T a) { return std::abs(a); };
  auto xorSigns = []<class T>(T value, T a, T b) {
    return std::signbit(a) != std::signbit(b) && !std::isnan(value) ? -value
                                                                    : value;
  };
  unsigned numSources = d.getNumOperands() == 4 ? 3 : 2;
  if (numSources == 3)
    d.requireArchitecture(100);
  decodeArithmetic(d, numSources, [&](Type type, llvm::ArrayRef<Slot> in) {
    auto use = [&](Slot a) {
      return usesMagnitudes ? d.applyFloat(type, abs, a) : a;
    };
    Slot result = use(in[0]);
    for (Slot next : in.drop_front())
      result = d.applyFloat(type, choose, result, use(next),
                            d.getConstant(keepsNan));
    return xorsSigns ? d.applyFloat(type, xorSigns, result, in[0], in[1])
                     : result;
  });
}

static void decodeAbs(Decoder &d) {
  decodeUnary(d, []<class T>(T a) { return std::abs(a); });
}

static void decodeNeg(Decoder &d) { decodeUnary(d, std::negate()); }

static void decodeCopysign(Decoder &d) {
  decodeArithmetic(d, 2, [&](Type type, llvm::ArrayRef<Slot> in) {
    auto copy = []<class T>(T sign, T a) { return std::copysign(a, sign); };
    return d.applyFloat(type, copy, in[0], in[1]);
  });
}

static void decodeRcp(Decoder &d) {
  d.take("approx");
  decodeUnary(d, []<class T>(T a) { return 1 / a; });
}

static void decodeSqrt(Decoder &d) {
  d.take("approx");
  decodeUnary(d, []<class T>(T a) { return std::sqrt(a); });
}

/// `Function` computes in f64, so that hosts agree on the rounded result.
template <auto Function>
static void decodeApproximate(Decoder &d) {
  d.require(d.take("approx"));
  requireSm90ForBf16(d);
  decodeUnary(d, Function);
}

llvm::ArrayRef<Opcode> getFloatOpcodes() {
  static constexpr Opcode opcodes[] = {
      {"abs", decodeAbs},
      {"add", decodeBasic<std::plus<>>},
      {"copysign", decodeCopysign},
      {"cos", decodeApproximate<[](double a) { return std::cos(a); }>},
      {"div", decodeDiv},
      {"ex2", decodeApproximate<[](double a) { return std::exp2(a); }>},
      {"fma", decodeFma},
      {"lg2", decodeApproximate<[](double a) { return std::log2(a); }>},
      {"mad", decodeFma},
      {"max", decodeMinOrMax<true>},
      {"min", decodeMinOrMax<false>},
      {"mul", decodeBasic<std::multiplies<>>},
      {"neg", decodeNeg},
      {"rcp", decodeRcp},
      {"rsqrt", decodeApproximate<[](double a) { return 1 / std::sqrt(a); }>},
      {"sin", decodeApproximate<[](double a) { return std::sin(a); }>},
      {"sqrt", decodeSqrt},
      {"sub", decodeBasic<std::minus<>>},
      {"tanh", decodeApproximate<[](double a) { return std::tanh(a); }>}};
  return opcodes;
}

} // namespace gdn::emu
