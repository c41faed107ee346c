#include "Elementwise.h"

#include "Scratch.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace gdn::cpu;

/// The type with the lanes of `like`, if it has any, and another element.
static Type withElement(Value like, Type element) {
  auto vector = dyn_cast<VectorType>(like.getType());
  return vector ? vector.clone(element) : element;
}

template <typename Cast>
static Value convert(Emitter &emit, Value value, Type element) {
  return Cast::create(emit, withElement(value, element), value);
}

static Value integerLike(Emitter &emit, Value like, int64_t value) {
  Value scalar = arith::ConstantOp::create(
      emit, emit.getIntegerAttr(getElementTypeOrSelf(like), value));
  auto vector = dyn_cast<VectorType>(like.getType());
  return vector ? emit.splat(scalar, vector.getNumElements()) : scalar;
}

static Value emitConstant(Emitter &emit, TypedAttr value) {
  if (auto splat = dyn_cast<SplatElementsAttr>(value))
    value = splat.getSplatValue<TypedAttr>();
  if (Type type = getRegisterType(value.getType()); type != value.getType())
    value = emit.getIntegerAttr(
        type, cast<FloatAttr>(value).getValue().bitcastToAPInt());
  return arith::ConstantOp::create(emit, value);
}

static Value extendToF32(Emitter &emit, Value bits, Type narrow) {
  if (narrow.isF16())
    return convert<arith::ExtFOp>(
        emit, convert<arith::BitcastOp>(emit, bits, narrow), emit.getF32Type());
  Value low = convert<arith::ExtUIOp>(emit, bits, emit.getI32Type());
  Value high = arith::ShLIOp::create(emit, low, integerLike(emit, low, 16));
  return convert<arith::BitcastOp>(emit, high, emit.getF32Type());
}

/// Rounds to nearest even in integers. The instruction that some processors
/// have for this drops denormals, so its bits would differ from the others'.
static Value roundToBF16(Emitter &emit, Value value) {
  Value bits = convert<arith::BitcastOp>(emit, value, emit.getI32Type());
  auto constant = [&](int64_t n) { return integerLike(emit, bits, n); };
  Value sixteen = constant(16);
  Value kept = arith::ShRUIOp::create(emit, bits, sixteen);
  Value odd = arith::AndIOp::create(emit, kept, constant(1));
  Value bias = arith::AddIOp::create(emit, odd, constant(0x7fff));
  Value sum = arith::AddIOp::create(emit, bits, bias);
  Value rounded = arith::ShRUIOp::create(emit, sum, sixteen);
  // The carry could turn a NaN into an infinity or a zero.
  Value isNan =
      arith::CmpFOp::create(emit, arith::CmpFPredicate::UNO, value, value);
  Value result =
      arith::SelectOp::create(emit, isNan, constant(0x7fc0), rounded);
  return convert<arith::TruncIOp>(emit, result, emit.getI16Type());
}

static Value roundFromF32(Emitter &emit, Value value, Type narrow) {
  if (narrow.isBF16())
    return roundToBF16(emit, value);
  return convert<arith::BitcastOp>(
      emit, convert<arith::TruncFOp>(emit, value, narrow), emit.getI16Type());
}

/// x86 traps on a division by zero, and on the least integer over -1. Those
/// quotients are undefined, so any divisor will do. The lanes past a load's
/// valid extent are zeros, so valid kernels meet this too.
static Value avoidTrap(Emitter &emit, Value dividend, Value divisor) {
  auto is = [&](Value value, int64_t number) -> Value {
    return arith::CmpIOp::create(emit, arith::CmpIPredicate::eq, value,
                                 integerLike(emit, value, number));
  };
  bool narrow = getElementTypeOrSelf(dividend).isInteger(32);
  Value isLeast = is(dividend, narrow ? INT32_MIN : INT64_MIN);
  Value overflows = arith::AndIOp::create(emit, isLeast, is(divisor, -1));
  Value traps = arith::OrIOp::create(emit, overflows, is(divisor, 0));
  return arith::SelectOp::create(emit, traps, integerLike(emit, divisor, 1),
                                 divisor);
}

Value gdn::cpu::emitElementwise(Emitter &emit, Operation *op,
                                ValueRange operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return emitConstant(emit, constant.getValue());
  Type result = getElementTypeOrSelf(op->getResult(0));
  if (isa<arith::ExtFOp>(op))
    return extendToF32(emit, operands[0],
                       getElementTypeOrSelf(op->getOperand(0)));
  if (isa<arith::TruncFOp>(op))
    return roundFromF32(emit, operands[0], result);

  Operation *copy = emit.clone(*op);
  copy->removeAttr(kScratchAttr);
  // These flags are hints for GPUs. LLVM would use them to change the bits.
  if (auto flags = dyn_cast<arith::ArithFastMathInterface>(copy))
    copy->setAttr(
        flags.getFastMathAttrName(),
        emit.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::none));
  copy->setOperands(operands);
  if (isa<arith::DivSIOp, arith::RemSIOp>(op)) {
    OpBuilder::InsertionGuard guard(emit);
    emit.setInsertionPoint(copy);
    copy->setOperand(1, avoidTrap(emit, operands[0], operands[1]));
  }
  // The last operand, because a select's first may be a scalar.
  copy->getResult(0).setType(
      withElement(operands.back(), getRegisterType(result)));
  return copy->getResult(0);
}
