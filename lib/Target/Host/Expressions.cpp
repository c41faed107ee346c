// Arithmetic on the values of a launch plan under construction.

#include "Expressions.h"

using namespace gdn::plan;

ValueId Expressions::intern(Step step) {
  auto [entry, isNew] = known.try_emplace(step, plan.steps.size());
  if (isNew)
    plan.steps.push_back(step);
  if (step.opcode == Opcode::Size ||
      (step.opcode == Opcode::Constant && step.lhs >= 0))
    notNegative.insert(entry->second);
  return entry->second;
}

std::optional<int64_t> Expressions::getConstant(ValueId value) const {
  const Step &step = plan.steps[value];
  if (step.opcode != Opcode::Constant)
    return std::nullopt;
  return step.lhs;
}

ValueId Expressions::compute(Opcode opcode, ValueId lhs, ValueId rhs) {
  std::optional<int64_t> left = getConstant(lhs), right = getConstant(rhs);
  // What does not fold, such as a division by zero, fails when it is called.
  if (left && right)
    if (std::optional<int64_t> value = apply(opcode, *left, *right))
      return constant(*value);
  if (left && !right && (opcode == Opcode::Add || opcode == Opcode::Mul))
    return compute(opcode, rhs, lhs);
  if (opcode == Opcode::Mul && right == 0)
    return rhs;
  if ((opcode == Opcode::Mul && right == 1) ||
      ((opcode == Opcode::Add || opcode == Opcode::Sub) && right == 0))
    return lhs;

  ValueId result = intern({opcode, lhs, rhs});
  if (opcode != Opcode::Sub && notNegative.contains(lhs) &&
      notNegative.contains(rhs))
    notNegative.insert(result);
  return result;
}

ValueId Expressions::product(llvm::ArrayRef<ValueId> factors) {
  ValueId result = constant(1);
  for (ValueId factor : factors)
    result = mul(result, factor);
  return result;
}

ValueId Expressions::allPositive(llvm::ArrayRef<ValueId> values) {
  std::optional<ValueId> least;
  for (ValueId value : values) {
    std::optional<int64_t> number = getConstant(value);
    if (!number)
      least = least ? min(*least, value) : value;
    else if (*number <= 0)
      return value;
  }
  return least ? *least : constant(1);
}

void Expressions::require(ValueId lhs, Relation relation, ValueId rhs,
                          const llvm::Twine &message,
                          std::optional<ValueId> condition) {
  Requirement requirement{relation, lhs, rhs, condition.value_or(constant(1)),
                          message.str()};
  std::optional<int64_t> left = getConstant(lhs), right = getConstant(rhs);
  if (lhs == rhs || (left && right && requirement.holds(*left, *right)) ||
      (relation == Relation::AtLeast && right == 0 &&
       notNegative.contains(lhs)) ||
      getConstant(requirement.condition).value_or(1) <= 0 ||
      !required.emplace(lhs, relation, rhs, requirement.condition).second)
    return;
  intern({Opcode::Check, std::ssize(plan.requirements)});
  plan.requirements.push_back(std::move(requirement));
}

void Expressions::requireNotNegative(ValueId value, const llvm::Twine &message,
                                     std::optional<ValueId> condition) {
  require(value, Relation::AtLeast, constant(0), message, condition);
  // Steps run in order, so later ones may count on it.
  if (!condition)
    notNegative.insert(value);
}
