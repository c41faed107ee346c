// Linear constraints over integers, with alternatives.

#ifndef GDN_LIB_ANALYSIS_DETERMINISM_CONSTRAINTS_H
#define GDN_LIB_ANALYSIS_DETERMINISM_CONSTRAINTS_H

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace gdn::determinism {

/// A constant plus multiples of integer variables.
struct Linear {
  Linear(int64_t constant = 0) : constant(constant) {}

  std::optional<int64_t> getConstant() const;
  /// Whether sums and multiples of such expressions are safe from overflow.
  bool isSmall() const;
  bool operator==(const Linear &) const = default;
  bool operator<(const Linear &other) const;

  int64_t constant;
  /// Coefficients by variable. None is zero.
  std::map<unsigned, int64_t> terms;
};

Linear operator+(Linear lhs, const Linear &rhs);
Linear operator-(const Linear &lhs, const Linear &rhs);
Linear operator*(Linear lhs, int64_t factor);

/// Holds when none of the expressions is negative.
struct Condition {
  std::vector<Linear> nonNegative;
};

Condition operator&&(Condition lhs, const Condition &rhs);
Condition atMost(const Linear &lhs, const Linear &rhs);
Condition less(const Linear &lhs, const Linear &rhs);
Condition equal(const Linear &lhs, const Linear &rhs);
/// lower <= value < upper.
Condition within(const Linear &value, const Linear &lower, const Linear &upper);

/// Holds when one of the conditions does.
using Alternatives = std::vector<Condition>;

/// Facts about integer variables.
class Constraints {
public:
  Linear addVariable();
  void add(const Condition &condition);
  /// The search tries alternatives that were added late first.
  void addEither(Alternatives alternatives);

  /// False only if no integers satisfy the facts and `goal`. The answer is
  /// exact unless the search runs out of steps, which does not depend on time.
  bool allows(const Condition &goal = {}) const;

private:
  unsigned variables = 0;
  std::vector<Alternatives> facts;
};

} // namespace gdn::determinism

#endif // GDN_LIB_ANALYSIS_DETERMINISM_CONSTRAINTS_H
