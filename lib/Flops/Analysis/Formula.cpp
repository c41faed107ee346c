// Arithmetic on polynomials, and the making of atoms.

#include "gdn/Flops/Analysis/Formula.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/raw_ostream.h"

namespace gdn::flops {

/// Atoms are evaluated by recursion, so this bounds the stack.
static constexpr unsigned kMaxHeight = 256;

std::string toString(const Count &count) {
  std::string text;
  llvm::raw_string_ostream(text) << count;
  return text;
}

double toDouble(const Count &count) {
  return std::strtod(toString(count).c_str(), nullptr);
}

std::optional<int64_t> toInt64(const Count &count) {
  if (count < 0 || count > INT64_MAX)
    return std::nullopt;
  return int64_t(count);
}

std::optional<Count> apply(Opcode opcode, const Count &a, const Count &b) {
  if (opcode == Opcode::Min)
    return std::min(a, b);
  if (opcode == Opcode::Max)
    return std::max(a, b);
  if (b == 0)
    return std::nullopt;
  if (opcode == Opcode::CeilDiv)
    return ceilDiv(a, b);
  Count quotient = a / b;
  return opcode == Opcode::Div ? quotient : a - quotient * b;
}

//===----------------------------------------------------------------------===//
// Polynomials
//===----------------------------------------------------------------------===//

/// The constant comes last, as one writes it.
bool Term::operator<(const Term &other) const {
  if (factors == other.factors)
    return coefficient < other.coefficient;
  return other.factors.empty() || (!factors.empty() && factors < other.factors);
}

Formula::Formula(int64_t constant) {
  if (constant != 0)
    terms.push_back({{}, Count(constant)});
}

Formula::Formula(std::vector<Term> given) {
  for (Term &term : given)
    llvm::sort(term.factors);
  llvm::sort(given);
  for (Term &term : given) {
    if (!terms.empty() && terms.back().factors == term.factors)
      terms.back().coefficient += term.coefficient;
    else
      terms.push_back(std::move(term));
  }
  std::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
}

std::optional<Count> Formula::getConstant() const {
  if (terms.empty())
    return Count(0);
  if (terms.front().factors.empty())
    return terms.front().coefficient;
  return std::nullopt;
}

Formula operator+(const Formula &lhs, const Formula &rhs) {
  std::vector<Term> terms = lhs.terms;
  llvm::append_range(terms, rhs.terms);
  return Formula(std::move(terms));
}

Formula operator-(const Formula &lhs, const Formula &rhs) {
  return lhs + -1 * rhs;
}

Formula operator*(const Formula &lhs, const Formula &rhs) {
  std::vector<Term> terms;
  for (const Term &left : lhs.terms)
    for (const Term &right : rhs.terms) {
      Term &term = terms.emplace_back(left);
      term.factors.append(right.factors);
      term.coefficient *= right.coefficient;
    }
  return Formula(std::move(terms));
}

//===----------------------------------------------------------------------===//
// Atoms
//===----------------------------------------------------------------------===//

static Formula toFormula(Term term) {
  return Formula(std::vector{std::move(term)});
}

bool Atoms::isNonnegative(const Formula &formula) const {
  return llvm::all_of(formula.getTerms(), [&](const Term &term) {
    return term.coefficient > 0 && llvm::all_of(term.factors, [&](AtomId id) {
             return atoms[id].isNonnegative;
           });
  });
}

Formula Atoms::append(Atom atom) {
  atoms.push_back(std::move(atom));
  return toFormula({{AtomId(atoms.size() - 1)}, Count(1)});
}

Formula Atoms::unknown(std::string reason) {
  return append({.reason = std::move(reason)});
}

Formula Atoms::make(Opcode opcode, unsigned number,
                    std::vector<Formula> operands) {
  auto [entry, isNew] = known.try_emplace({opcode, number, operands});
  if (!isNew)
    return entry->second;

  Atom atom{opcode, number, std::move(operands)};
  bool binds = opcode == Opcode::Sum || opcode == Opcode::Search;
  for (auto [position, operand] : llvm::enumerate(atom.operands)) {
    uint64_t bound = binds && position == 1 ? uint64_t(1) << number : 0;
    for (const Term &term : operand.getTerms())
      for (AtomId id : term.factors) {
        atom.variables |= atoms[id].variables & ~bound;
        atom.height = std::max(atom.height, atoms[id].height + 1);
      }
  }
  if (opcode == Opcode::Variable)
    atom.variables = uint64_t(1) << number;
  if (atom.height > kMaxHeight)
    return entry->second = unknown("its formula nests too deeply");

  auto isOperandNonnegative = [&](const Formula &operand) {
    return isNonnegative(operand);
  };
  if (opcode == Opcode::Max)
    atom.isNonnegative = llvm::any_of(atom.operands, isOperandNonnegative);
  else if (opcode == Opcode::Sum || opcode >= Opcode::Min)
    atom.isNonnegative = llvm::all_of(atom.operands, isOperandNonnegative);
  else
    atom.isNonnegative = opcode != Opcode::Element;
  return entry->second = append(std::move(atom));
}

Formula Atoms::getSize(unsigned argument, unsigned dim) {
  return make(Opcode::Size, argument, {dim});
}

Formula Atoms::getElement(unsigned argument, Formula index,
                          std::optional<Formula> otherwise) {
  std::vector<Formula> operands{std::move(index)};
  if (otherwise)
    operands.push_back(std::move(*otherwise));
  return make(Opcode::Element, argument, std::move(operands));
}

Formula Atoms::getLength(unsigned argument, Formula index) {
  return make(Opcode::Length, argument, {std::move(index)});
}

Formula Atoms::getVariable(unsigned number) {
  if (number >= kMaxVariables)
    return unknown("more than " + std::to_string(kMaxVariables) +
                   " loops are nested");
  return make(Opcode::Variable, number, {});
}

/// Divides `terms` by their common factor, and returns it.
static Count extractFactor(std::vector<Term> &terms) {
  Count factor(0);
  for (const Term &term : terms)
    factor = gcd(factor, abs(term.coefficient));
  for (Term &term : terms)
    term.coefficient /= factor;
  return factor;
}

Formula Atoms::sum(unsigned variable, const Formula &count,
                   const Formula &body) {
  Formula total, steps = max(count, 0);
  // Terms with the same fixed factors share one pass over the variable.
  std::map<llvm::SmallVector<AtomId, 2>, std::vector<Term>> groups;
  for (const Term &term : body.getTerms()) {
    Term fixed{{}, term.coefficient}, varying = fixed;
    for (AtomId id : term.factors) {
      bool varies =
          variable < kMaxVariables && atoms[id].variables >> variable & 1;
      (varies ? varying : fixed).factors.push_back(id);
    }
    if (varying.factors.empty() || steps.isZero())
      total += toFormula(fixed) * steps;
    else
      groups[fixed.factors].push_back(varying);
  }
  for (auto &[fixed, terms] : groups) {
    Formula factor = toFormula({fixed, extractFactor(terms)});
    total += factor * make(Opcode::Sum, variable, {count, Formula(terms)});
  }
  return total;
}

Formula Atoms::search(unsigned variable, Formula count, Formula holds) {
  if (variable >= kMaxVariables)
    return getVariable(variable);
  return make(Opcode::Search, variable, {std::move(count), std::move(holds)});
}

Formula Atoms::checkNonnegative(const Formula &value, std::string reason) {
  if (isNonnegative(value))
    return value;
  Formula checked = make(Opcode::Checked, 0, {value});
  Atom &atom = atoms[checked.getTerms()[0].factors[0]];
  if (atom.reason.empty())
    atom.reason = std::move(reason);
  return checked;
}

Formula Atoms::isPositive(const Formula &value) {
  if (isNonnegative(value - 1))
    return 1;
  if (isNonnegative(0 - value))
    return 0;
  return make(Opcode::Positive, 0, {value});
}

Formula Atoms::negate(const Formula &condition) {
  llvm::ArrayRef<Term> terms = condition.getTerms();
  if (terms.size() == 1 && terms[0].factors.size() == 1)
    if (const Atom &atom = atoms[terms[0].factors[0]];
        atom.opcode == Opcode::Positive)
      return isLess(atom.operands[0], 1);
  return isLess(condition, 1);
}

Formula Atoms::select(const Formula &condition, const Formula &a,
                      const Formula &b) {
  // Not b + condition * (a - b): the side that is not taken may be unknown.
  return a == b ? a : condition * a + negate(condition) * b;
}

Formula Atoms::compute(Opcode opcode, const Formula &a, const Formula &b) {
  std::optional<Count> left = a.getConstant(), right = b.getConstant();
  if (left && right)
    if (std::optional<Count> value = apply(opcode, *left, *right))
      return toFormula({{}, *value});

  auto isMultiple = [&](const Term &term) {
    return term.coefficient % *right == 0;
  };
  if (opcode >= Opcode::Div && right && *right > 0 &&
      llvm::all_of(a.getTerms(), isMultiple)) {
    std::vector<Term> quotient = a.getTerms();
    for (Term &term : quotient)
      term.coefficient /= *right;
    return opcode == Opcode::Rem ? 0 : Formula(std::move(quotient));
  }
  return make(opcode, 0, {a, b});
}

Formula Atoms::min(const Formula &a, const Formula &b) {
  if (isNonnegative(b - a))
    return a;
  return isNonnegative(a - b) ? b : compute(Opcode::Min, a, b);
}

Formula Atoms::max(const Formula &a, const Formula &b) {
  if (isNonnegative(a - b))
    return a;
  return isNonnegative(b - a) ? b : compute(Opcode::Max, a, b);
}

Formula Atoms::div(const Formula &a, const Formula &b) {
  return compute(Opcode::Div, a, b);
}

Formula Atoms::rem(const Formula &a, const Formula &b) {
  return compute(Opcode::Rem, a, b);
}

Formula Atoms::ceilDiv(const Formula &a, const Formula &b) {
  return compute(Opcode::CeilDiv, a, b);
}

} // namespace gdn::flops
