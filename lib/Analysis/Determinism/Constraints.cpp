// Decides linear constraints by splitting cases over MLIR's Presburger library.

#include "Constraints.h"

#include "mlir/Analysis/Presburger/IntegerRelation.h"
#include "mlir/Analysis/Presburger/Simplex.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

using namespace llvm;
using namespace mlir::presburger;

namespace gdn::determinism {

//===----------------------------------------------------------------------===//
// Expressions
//===----------------------------------------------------------------------===//

std::optional<int64_t> Linear::getConstant() const {
  return terms.empty() ? std::optional(constant) : std::nullopt;
}

bool Linear::isSmall() const {
  return isInt<32>(constant) && all_of(make_second_range(terms), isInt<32>);
}

bool Linear::operator<(const Linear &other) const {
  return std::tie(constant, terms) < std::tie(other.constant, other.terms);
}

Linear operator+(Linear lhs, const Linear &rhs) {
  lhs.constant += rhs.constant;
  for (auto [variable, coefficient] : rhs.terms)
    if ((lhs.terms[variable] += coefficient) == 0)
      lhs.terms.erase(variable);
  return lhs;
}

Linear operator-(const Linear &lhs, const Linear &rhs) {
  return lhs + rhs * -1;
}

Linear operator*(Linear lhs, int64_t factor) {
  if (factor == 0)
    return 0;
  lhs.constant *= factor;
  for (int64_t &coefficient : make_second_range(lhs.terms))
    coefficient *= factor;
  return lhs;
}

Condition operator&&(Condition lhs, const Condition &rhs) {
  append_range(lhs.nonNegative, rhs.nonNegative);
  return lhs;
}

Condition atMost(const Linear &lhs, const Linear &rhs) {
  // Over integers 16 x <= 63 is x <= 3, which the rational search cannot see.
  Linear slack = rhs - lhs;
  int64_t divisor = 0;
  for (int64_t coefficient : make_second_range(slack.terms))
    divisor = std::gcd(divisor, coefficient);
  if (divisor > 1) {
    slack.constant = divideFloorSigned(slack.constant, divisor);
    for (int64_t &coefficient : make_second_range(slack.terms))
      coefficient /= divisor;
  }
  return {{std::move(slack)}};
}

Condition less(const Linear &lhs, const Linear &rhs) {
  return atMost(lhs + 1, rhs);
}

Condition equal(const Linear &lhs, const Linear &rhs) {
  return atMost(lhs, rhs) && atMost(rhs, lhs);
}

Condition within(const Linear &value, const Linear &lower,
                 const Linear &upper) {
  return atMost(lower, value) && less(value, upper);
}

//===----------------------------------------------------------------------===//
// Search
//===----------------------------------------------------------------------===//

static SmallVector<unsigned> getVariables(const Alternatives &fact) {
  SmallVector<unsigned> variables;
  for (const Condition &condition : fact)
    for (const Linear &expression : condition.nonNegative)
      append_range(variables, make_first_range(expression.terms));
  return variables;
}

namespace {
/// Looks for a point that satisfies some facts. It takes a point of the facts
/// assumed so far, and splits on a fact only if that point breaks it.
class Search {
public:
  explicit Search(ArrayRef<const Alternatives *> facts)
      : columns(numberColumns(facts)), simplex(columns.size()) {
    for (const Alternatives *fact : facts) {
      if (fact->size() == 1)
        assume(fact->front());
      else
        choices.push_back(fact);
    }
  }

  /// Most questions take a few splits in any order. The others start again, and
  /// split on the fact that leaves the fewest cases.
  bool decide() {
    bool found = mayFindPoint();
    if (steps <= kQuickSteps)
      return found;
    isCareful = true;
    return mayFindPoint();
  }

private:
  bool mayFindPoint() {
    std::optional<SmallVector<Fraction, 8>> point = simplex.getRationalSample();
    if (!point)
      return false;
    if (++steps > (isCareful ? kMaxSteps : kQuickSteps))
      return true;
    const Alternatives *broken = findBroken(*point);
    if (!broken && !simplex.getSamplePointIfIntegral()) {
      point = findIntegerPoint();
      if (!point)
        return false;
      broken = findBroken(*point);
    }
    return !broken || any_of(*broken, [&](const Condition &condition) {
      SimplexRollbackScopeExit rollback(simplex);
      size_t size = rows.size();
      assume(condition);
      bool found = mayFindPoint();
      rows.resize(size);
      return found;
    });
  }

  static constexpr unsigned kQuickSteps = 16, kMaxSteps = 4096;
  using Row = SmallVector<DynamicAPInt, 0>;

  static DenseMap<unsigned, unsigned>
  numberColumns(ArrayRef<const Alternatives *> facts) {
    DenseMap<unsigned, unsigned> columns;
    for (const Alternatives *fact : facts)
      for (unsigned variable : getVariables(*fact))
        columns.try_emplace(variable, columns.size());
    return columns;
  }

  void assume(const Condition &condition) {
    for (const Linear &expression : condition.nonNegative) {
      Row &row = rows.emplace_back(columns.size() + 1);
      row.back() = expression.constant;
      for (auto [variable, coefficient] : expression.terms)
        row[columns.at(variable)] = coefficient;
      simplex.addInequality(row);
    }
  }

  bool isPossible(const Condition &condition) {
    SimplexRollbackScopeExit rollback(simplex);
    size_t size = rows.size();
    assume(condition);
    rows.resize(size);
    return !simplex.isEmpty();
  }

  const Alternatives *findBroken(ArrayRef<Fraction> point) {
    auto holds = [&](const Condition &condition) {
      return all_of(condition.nonNegative, [&](const Linear &expression) {
        Fraction sum(expression.constant, 1);
        for (auto [variable, coefficient] : expression.terms)
          sum += point[columns.at(variable)] * Fraction(coefficient, 1);
        return sum >= 0;
      });
    };
    const Alternatives *best = nullptr;
    int64_t fewest = INT64_MAX;
    for (const Alternatives *choice : choices) {
      if (any_of(*choice, holds))
        continue;
      int64_t cases = isCareful ? count_if(*choice,
                                           [&](const Condition &each) {
                                             return isPossible(each);
                                           })
                                : 0;
      if (cases <= 1)
        return choice;
      if (cases < fewest) {
        best = choice;
        fewest = cases;
      }
    }
    return best;
  }

  std::optional<SmallVector<Fraction, 8>> findIntegerPoint() const {
    IntegerPolyhedron assumed(PresburgerSpace::getSetSpace(columns.size()));
    for (const Row &row : rows)
      assumed.addInequality(row);
    auto point = assumed.findIntegerSample();
    if (!point)
      return std::nullopt;
    return SmallVector<Fraction, 8>(point->begin(), point->end());
  }

  DenseMap<unsigned, unsigned> columns;
  Simplex simplex;
  /// What `simplex` holds.
  std::vector<Row> rows;
  SmallVector<const Alternatives *> choices;
  unsigned steps = 0;
  bool isCareful = false;
};
} // namespace

Linear Constraints::addVariable() {
  Linear variable;
  variable.terms[variables++] = 1;
  return variable;
}

void Constraints::add(const Condition &condition) {
  for (const Linear &expression : condition.nonNegative)
    addEither({Condition{{expression}}});
}

void Constraints::addEither(Alternatives alternatives) {
  for (Condition &condition : alternatives) {
    erase_if(condition.nonNegative, [](const Linear &expression) {
      return expression.terms.empty() && expression.constant >= 0;
    });
    if (condition.nonNegative.empty())
      return;
  }
  erase_if(alternatives, [](const Condition &condition) {
    return any_of(condition.nonNegative, [](const Linear &expression) {
      return expression.terms.empty();
    });
  });
  facts.push_back(std::move(alternatives));
}

bool Constraints::allows(const Condition &goal) const {
  Constraints wanted;
  wanted.add(goal);
  SmallVector<const Alternatives *> all;
  for (const Constraints *source : {&std::as_const(wanted), this})
    append_range(all, make_pointer_range(reverse(source->facts)));
  if (any_of(all, [](const Alternatives *fact) { return fact->empty(); }))
    return false;

  // Facts that share no variable are decided apart, and the goal's come first.
  IntEqClasses linked(variables);
  for (const Alternatives *fact : all) {
    SmallVector<unsigned> used = getVariables(*fact);
    for (unsigned variable : used)
      linked.join(used.front(), variable);
  }
  MapVector<unsigned, SmallVector<const Alternatives *>> groups;
  for (const Alternatives *fact : all)
    groups[linked.findLeader(getVariables(*fact).front())].push_back(fact);
  return all_of(
      groups, [](const auto &group) { return Search(group.second).decide(); });
}

} // namespace gdn::determinism
