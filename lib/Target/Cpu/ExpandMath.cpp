// The cpu-expand-math pass.

#include "gdn/Target/Cpu/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <bit>
#include <numbers>

namespace gdn::cpu {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "gdn/Target/Cpu/Passes.h.inc"
} // namespace gdn::cpu

using namespace mlir;
using namespace gdn;
using Compare = arith::CmpFPredicate;

namespace {

constexpr int kMantissaBits = 23;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLn2 = std::numbers::ln2_v<float>;

/// Builds the replacement of one op, on values of that op's shape.
class Expansion {
public:
  explicit Expansion(Operation *op)
      : builder(op->getLoc(), op), floats(op->getResult(0).getType()) {
    auto vector = dyn_cast<VectorType>(floats);
    integers = builder.getI32Type();
    if (vector)
      integers = vector.clone(integers);
  }

  /// With x = n ln 2 + r, exp(x) = 2^(n - 1) * 2 exp(r). The exponent n - 1
  /// runs from -127, whose bits spell zero, to 127, where the product
  /// overflows. So the clamps alone give exp(-inf) and exp(inf), and they let a
  /// NaN through.
  Value exp(Value x) {
    // A negation, as in a sigmoid, goes into the constants.
    auto negation = x.getDefiningOp<arith::NegFOp>();
    x = negation ? negation.getOperand() : x;
    float sign = negation ? -1 : 1;
    Value lowest = number(negation ? -89.0F : -87.5F);
    Value highest = number(negation ? 87.5F : 89.0F);
    x = where(Compare::OGT, lowest, x, lowest, x);
    x = where(Compare::OLT, highest, x, highest, x);

    // The sum has no fraction bits, and its low bits hold n - 1 with its bias.
    Value shift = number(0x1.8p23F + 126);
    Value shifted = fma(x, sign * std::numbers::log2e_v<float>, shift);
    Value n = make<arith::SubFOp>(shifted, shift);
    Value power = asFloat(
        make<arith::ShLIOp>(asInteger(shifted), integer(kMantissaBits)));
    Value r = fma(n, -kLn2, negation ? make<arith::NegFOp>(x) : x);
    r = fma(n, static_cast<float>(kLn2 - std::numbers::ln2), r);

    // Minimax for |r| <= ln(2) / 2, with a relative error of 3e-9.
    Value twice =
        polynomial(r, {2.0F, 2.0F, 2 * 0.49999994F, 2 * 0.16666521F,
                       2 * 0.04166839F, 2 * 0.008368745F, 2 * 0.0013814539F});
    return make<arith::MulFOp>(twice, power);
  }

  /// The product's rounding adds a relative error of up to |x| 2^-24.
  Value exp2(Value x) { return exp(make<arith::MulFOp>(x, number(kLn2))); }

  /// With u = 1 + x = 2^e (1 + f) and s = f / (2 + f),
  /// log(u) = e ln 2 + 2 atanh(s). What rounding took from u is added back.
  Value log1p(Value x) {
    Value one = number(1);
    Value u = make<arith::AddFOp>(x, one);
    Value lost = make<arith::SubFOp>(x, make<arith::SubFOp>(u, one));
    Value correction = make<arith::DivFOp>(lost, u);

    // This e puts 1 + f between sqrt(1/2) and sqrt(2).
    Value bits = asInteger(u), mantissaBits = integer(kMantissaBits);
    Value rootHalf =
        integer(std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2));
    Value e =
        make<arith::ShRSIOp>(make<arith::SubIOp>(bits, rootHalf), mantissaBits);
    Value f =
        make<arith::SubFOp>(asFloat(make<arith::SubIOp>(
                                bits, make<arith::ShLIOp>(e, mantissaBits))),
                            one);

    // 2 atanh(s) = 2 s + s^3 series(s^2), and 2 s = f - s f.
    Value s = make<arith::DivFOp>(f, make<arith::AddFOp>(f, number(2)));
    Value square = make<arith::MulFOp>(s, s);
    Value series = polynomial(square, {2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9});
    Value rest = make<math::FmaOp>(square, series, make<arith::NegFOp>(f));
    Value small =
        make<arith::AddFOp>(f, make<math::FmaOp>(s, rest, correction));
    Value result = fma(make<arith::SIToFPOp>(floats, e), kLn2, small);

    Value zero = number(0);
    result = where(Compare::OEQ, u, one, x, result);
    result = where(Compare::OEQ, u, number(kInfinity), x, result);
    result = where(Compare::OEQ, u, zero, number(-kInfinity), result);
    return where(Compare::ULT, u, zero,
                 number(std::numeric_limits<float>::quiet_NaN()), result);
  }

  Value rsqrt(Value x) {
    return make<arith::DivFOp>(number(1), make<math::SqrtOp>(x));
  }

private:
  template <typename Op, typename... Operands>
  Value make(Operands... operands) {
    return Op::create(builder, operands...);
  }

  Value constant(Type type, TypedAttr value) {
    if (auto vector = dyn_cast<VectorType>(type))
      value = DenseElementsAttr::get(vector, value);
    return make<arith::ConstantOp>(value);
  }
  Value number(float value) {
    return constant(floats, builder.getF32FloatAttr(value));
  }
  Value integer(int32_t value) {
    return constant(integers, builder.getI32IntegerAttr(value));
  }
  Value asInteger(Value x) { return make<arith::BitcastOp>(integers, x); }
  Value asFloat(Value x) { return make<arith::BitcastOp>(floats, x); }

  Value fma(Value x, float factor, Value addend) {
    return make<math::FmaOp>(x, number(factor), addend);
  }
  Value where(Compare predicate, Value lhs, Value rhs, Value yes, Value no) {
    return make<arith::SelectOp>(make<arith::CmpFOp>(predicate, lhs, rhs), yes,
                                 no);
  }
  /// Horner's rule. The constant term comes first.
  Value polynomial(Value x, ArrayRef<float> coefficients) {
    Value sum = number(coefficients.back());
    for (float coefficient : reverse(coefficients.drop_back()))
      sum = make<math::FmaOp>(sum, x, number(coefficient));
    return sum;
  }

  ImplicitLocOpBuilder builder;
  Type floats, integers;
};

bool isExpanded(Value result) {
  return !isa<TensorType>(result.getType()) &&
         getElementTypeOrSelf(result).isF32();
}

struct ExpandMath : cpu::impl::ExpandMathPassBase<ExpandMath> {
  template <typename Op>
  void expand(Value (Expansion::*sequence)(Value)) {
    getOperation().walk([&](Op op) {
      if (!isExpanded(op))
        return;
      op.replaceAllUsesWith((Expansion(op).*sequence)(op.getOperand()));
      op.erase();
    });
  }

  /// The last product of an exp is by a power of two. So it can be fused with
  /// the addition of one, as in a sigmoid, and no bit changes.
  void expandExpPlusOne(arith::AddFOp sum) {
    auto exp = sum.getLhs().getDefiningOp<math::ExpOp>();
    if (!exp || !isExpanded(exp) || !matchPattern(sum.getRhs(), m_OneFloat()))
      return;
    auto product =
        Expansion(sum).exp(exp.getOperand()).getDefiningOp<arith::MulFOp>();
    OpBuilder builder(sum);
    sum.replaceAllUsesWith(math::FmaOp::create(builder, sum.getLoc(),
                                               product.getLhs(),
                                               product.getRhs(), sum.getRhs())
                               .getResult());
    sum.erase();
    if (exp.use_empty())
      exp.erase();
  }

  void runOnOperation() override {
    getOperation().walk([&](arith::AddFOp sum) { expandExpPlusOne(sum); });
    expand<math::ExpOp>(&Expansion::exp);
    expand<math::Exp2Op>(&Expansion::exp2);
    expand<math::Log1pOp>(&Expansion::log1p);
    expand<math::RsqrtOp>(&Expansion::rsqrt);
  }
};

} // namespace
