// Integers that depend on a call's arguments, as plain data: polynomials with
// exact coefficients over a table of atoms.

#ifndef GDN_FLOPS_ANALYSIS_FORMULA_H
#define GDN_FLOPS_ANALYSIS_FORMULA_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/DynamicAPInt.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gdn::flops {

/// An integer of any size.
using Count = llvm::DynamicAPInt;

/// In decimal.
std::string toString(const Count &count);
/// The nearest double.
double toDouble(const Count &count);
/// Nothing if the count is negative or needs more than 63 bits.
std::optional<int64_t> toInt64(const Count &count);

/// An index into a table of Atoms.
using AtomId = uint32_t;

struct Term {
  bool operator==(const Term &) const = default;
  bool operator<(const Term &other) const;

  /// Ascending, and repeated for powers.
  llvm::SmallVector<AtomId, 2> factors;
  Count coefficient;
};

/// A sum of terms. Like terms are merged, so equal polynomials compare equal.
class Formula {
public:
  Formula(int64_t constant = 0);
  explicit Formula(std::vector<Term> terms);

  llvm::ArrayRef<Term> getTerms() const { return terms; }
  bool isZero() const { return terms.empty(); }
  std::optional<Count> getConstant() const;

  bool operator==(const Formula &) const = default;
  bool operator<(const Formula &other) const { return terms < other.terms; }

  friend Formula operator+(const Formula &lhs, const Formula &rhs);
  friend Formula operator-(const Formula &lhs, const Formula &rhs);
  friend Formula operator*(const Formula &lhs, const Formula &rhs);
  Formula &operator+=(const Formula &other) { return *this = *this + other; }
  Formula &operator*=(const Formula &other) { return *this = *this * other; }

private:
  std::vector<Term> terms;
};

/// What a polynomial cannot say. Below, a, b, ... are the operands.
enum class Opcode : uint8_t {
  Unknown,  ///< For the atom's `reason`. Zero times this is still zero.
  Size,     ///< Of dimension a of the argument `number`.
  Element,  ///< Element a of that argument. Any b stands in if none is given.
  Length,   ///< Element a + 1 of that argument, less element a.
  Variable, ///< Of the enclosing Sum or Search with this `number`.
  Sum,      ///< Of b, for the variable `number` from 0 to a - 1.
  Search,   ///< The last such variable for which b is not zero, or else 0.
  Checked,  ///< a, which is unknown for the atom's `reason` if negative.
  Positive, ///< 1 if a > 0, and else 0.
  Min,
  Max,
  Div, ///< Rounds towards zero.
  Rem,
  CeilDiv,
};

struct Atom {
  Opcode opcode = Opcode::Unknown;
  unsigned number = 0;
  std::vector<Formula> operands;
  std::string reason;
  /// Bit `n` is set if the value depends on the variable `n`.
  uint64_t variables = 0;
  /// The longest chain of atoms that ends in this one.
  unsigned height = 0;
  bool isNonnegative = false;
};

/// Makes atoms. It folds what it can, and makes no atom twice.
class Atoms {
public:
  /// Variables are numbered by how deeply their loops nest.
  static constexpr unsigned kMaxVariables = 64;

  const Atom &operator[](AtomId id) const { return atoms[id]; }
  size_t size() const { return atoms.size(); }

  /// `reason` completes "unknown, because ...".
  Formula unknown(std::string reason);
  Formula getSize(unsigned argument, unsigned dim);
  Formula getElement(unsigned argument, Formula index,
                     std::optional<Formula> otherwise);
  Formula getLength(unsigned argument, Formula index);
  Formula getVariable(unsigned number);

  /// What does not depend on the variable is multiplied, and not summed.
  Formula sum(unsigned variable, const Formula &count, const Formula &body);
  /// `holds` must be 1 up to some value of the variable, and 0 after it.
  Formula search(unsigned variable, Formula count, Formula holds);

  Formula checkNonnegative(const Formula &value, std::string reason);
  Formula isPositive(const Formula &value);
  Formula isLess(const Formula &a, const Formula &b) {
    return isPositive(b - a);
  }
  /// `condition` is 0 or 1.
  Formula negate(const Formula &condition);
  Formula select(const Formula &condition, const Formula &a, const Formula &b);
  Formula min(const Formula &a, const Formula &b);
  Formula max(const Formula &a, const Formula &b);
  Formula div(const Formula &a, const Formula &b);
  Formula rem(const Formula &a, const Formula &b);
  Formula ceilDiv(const Formula &a, const Formula &b);

private:
  Formula make(Opcode opcode, unsigned number, std::vector<Formula> operands);
  Formula compute(Opcode opcode, const Formula &a, const Formula &b);
  Formula append(Atom atom);
  bool isNonnegative(const Formula &formula) const;

  std::vector<Atom> atoms;
  std::map<std::tuple<Opcode, unsigned, std::vector<Formula>>, Formula> known;
};

/// Applies one of the opcodes from Min on. Fails on division by zero.
std::optional<Count> apply(Opcode opcode, const Count &a, const Count &b);

/// As in "2 * x.1 + sum(i0 < cu.0 - 1: length(cu, i0)^2)", where `names` are
/// those of the arguments, or else "unknown, because ...".
std::string toString(const Formula &formula, const Atoms &atoms,
                     llvm::ArrayRef<std::string> names);

} // namespace gdn::flops

#endif // GDN_FLOPS_ANALYSIS_FORMULA_H
