// Arithmetic on the values of a launch plan under construction.

#ifndef GDN_LIB_TARGET_HOST_EXPRESSIONS_H
#define GDN_LIB_TARGET_HOST_EXPRESSIONS_H

#include "gdn/Runtime/LaunchPlan.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Twine.h"

#include <map>
#include <set>

namespace gdn::plan {

/// Appends steps to a plan. It folds constants and never makes a step twice, so
/// what the types already prove costs nothing at run time.
class Expressions {
public:
  explicit Expressions(LaunchPlan &plan) : plan(plan) {}

  ValueId constant(int64_t value) { return intern({Opcode::Constant, value}); }
  std::optional<int64_t> getConstant(ValueId value) const;

  /// A Size, Stride or Scalar.
  ValueId read(Opcode opcode, int64_t input, int64_t dim = 0) {
    return intern({opcode, input, dim});
  }

  ValueId compute(Opcode opcode, ValueId lhs, ValueId rhs);
  ValueId add(ValueId a, ValueId b) { return compute(Opcode::Add, a, b); }
  ValueId sub(ValueId a, ValueId b) { return compute(Opcode::Sub, a, b); }
  ValueId mul(ValueId a, ValueId b) { return compute(Opcode::Mul, a, b); }
  ValueId min(ValueId a, ValueId b) { return compute(Opcode::Min, a, b); }
  ValueId product(llvm::ArrayRef<ValueId> factors);

  /// Positive exactly if all of `values` are.
  ValueId allPositive(llvm::ArrayRef<ValueId> values);

  /// Refuses calls in which `condition` is positive and the relation fails.
  void require(ValueId lhs, Relation relation, ValueId rhs,
               const llvm::Twine &message,
               std::optional<ValueId> condition = std::nullopt);
  void requireNotNegative(ValueId value, const llvm::Twine &message,
                          std::optional<ValueId> condition = std::nullopt);

private:
  ValueId intern(Step step);

  LaunchPlan &plan;
  std::map<Step, ValueId> known;
  std::set<ValueId> notNegative;
  std::set<std::tuple<ValueId, Relation, ValueId, ValueId>> required;
};

} // namespace gdn::plan

#endif // GDN_LIB_TARGET_HOST_EXPRESSIONS_H
