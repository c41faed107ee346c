//===- Compare.cpp - Comparison and selection -----------------------------===//

#include "Instructions/Numerics.h"
#include "Instructions/Opcodes.h"

namespace gdn::emu {

using types::pred;

namespace {

/// A comparison is the set of relations for which it holds.
enum Relation : uint32_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

/// What `set` and `setp` have in common.
class Comparison {
public:
  Comparison(Decoder &d, Type type)
      : d(d), type(type), relations(takeRelations(d, type)),
        flushes(type.isFloat() && d.take("ftz")),
        combiner(d.takeOneOf({"and", "or", "xor"})) {}

  /// Compares one element of operands 1 and 2, inverts the outcome if asked,
  /// and combines it with operand 3.
  Slot evaluate(unsigned index, bool inverts = false) {
    Slot outcome =
        compare(index, d.getConstant(inverts ? ~relations : relations));
    if (!combiner)
      return outcome;
    auto combine = [](uint32_t a, uint32_t b, uint32_t how) {
      return how == 0 ? a & b : how == 1 ? a | b : a ^ b;
    };
    return d.apply(combine, outcome, d.use(3, pred), d.getConstant(*combiner));
  }

private:
  static uint32_t takeRelations(Decoder &d, Type type) {
    // Each name's position is its set of relations, less one.
    if (auto index = d.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge"}))
      return *index + 1;
    if (type.isFloat())
      return 7 + d.expectOneOf(
                     {"num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
    static constexpr uint32_t forUnsigned[] = {Less, Less | Equal, Greater,
                                               Greater | Equal};
    d.require(!type.isSigned());
    return forUnsigned[d.expectOneOf({"lo", "ls", "hi", "hs"})];
  }

  Slot compare(unsigned index, Slot wanted) {
    auto holds = []<class T>(T a, T b, uint32_t wanted) -> bool {
      return wanted & (a < b    ? Less
                       : a == b ? Equal
                       : a > b  ? Greater
                                : Unordered);
    };
    if (!type.isFloat())
      return d.applyInteger(type, holds, d.use(1, type), d.use(2, type),
                            wanted);
    return d.applyFloat(type, holds, useFloat(d, 1, type, index, flushes),
                        useFloat(d, 2, type, index, flushes), wanted);
  }

  Decoder &d;
  Type type;
  uint32_t relations;
  bool flushes;
  std::optional<unsigned> combiner;
};

} // namespace

static Slot select(Decoder &d, Type type, Slot condition, Slot a, Slot b) {
  auto choose = []<class T>(bool condition, T a, T b) {
    return condition ? a : b;
  };
  return d.applyBits(type, choose, condition, a, b);
}

static void decodeSetp(Decoder &d) {
  Type type = d.takeType();
  Comparison comparison(d, type);
  auto [first, second] = d.getPair(0);
  Slot outcome = comparison.evaluate(0);
  if (!Decoder::isSink(second))
    d.define(second, pred,
             type.count == 2 ? comparison.evaluate(1)
                             : comparison.evaluate(0, /*inverts=*/true));
  d.define(first, pred, outcome);
}

static void decodeSet(Decoder &d) {
  Type resultType = d.takeType(), type = d.takeType();
  Type element = resultType.getElement();
  uint32_t truth = element == types::f32    ? 0x3f800000
                   : element == types::bf16 ? 0x3f80
                   : element == types::f16  ? 0x3c00
                                            : ~0U;
  d.require(resultType.getBits() <= 32);
  Comparison comparison(d, type);
  auto evaluate = [&](unsigned index) {
    return select(d, resultType, comparison.evaluate(index),
                  d.getConstant(truth), d.getConstant(0));
  };
  Slot result = evaluate(0);
  if (type.count == 2)
    result = d.pack(result, evaluate(1), 16);
  d.define(0, resultType, result);
}

static void decodeSelp(Decoder &d) {
  Type type = d.takeType();
  d.define(0, type,
           select(d, type, d.use(3, pred), d.use(1, type), d.use(2, type)));
}

static void decodeSlct(Decoder &d) {
  Type type = d.takeType(), testType = d.takeType();
  d.require(testType == types::s32 || testType == types::f32);
  auto isNotNegative = []<class T>(T a) { return a >= 0; };
  Slot condition =
      testType.isFloat()
          ? d.applyAs<float>(isNotNegative,
                             useFloat(d, 3, testType, 0, d.take("ftz")))
          : d.applyAs<int32_t>(isNotNegative, d.use(3, testType));
  d.define(0, type, select(d, type, condition, d.use(1, type), d.use(2, type)));
}

static void decodeTestp(Decoder &d) {
  Type type = d.takeType();
  d.require(type == types::f32 || type == types::f64);
  unsigned property = d.expectOneOf(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  auto test = []<class T>(T a, uint32_t property) {
    // PTX counts zero as normal.
    bool isNormal = std::isnormal(a) || a == 0;
    bool has[] = {std::isfinite(a), std::isinf(a),
                  !std::isnan(a),   std::isnan(a),
                  isNormal,         std::isfinite(a) && !isNormal};
    return has[property];
  };
  d.define(0, pred,
           d.applyFloat(type, test, d.use(1, type), d.getConstant(property)));
}

llvm::ArrayRef<Opcode> getCompareOpcodes() {
  static constexpr Opcode opcodes[] = {{"selp", decodeSelp},
                                       {"set", decodeSet},
                                       {"setp", decodeSetp},
                                       {"slct", decodeSlct},
                                       {"testp", decodeTestp}};
  return opcodes;
}

} // namespace gdn::emu
