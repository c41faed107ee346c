#include "gdn/Flops/Analysis/Evaluator.h"

#include <bit>

namespace gdn::flops {

/// Of sums that go term by term, for one formula: some seconds' work.
static constexpr int64_t kMaxSteps = int64_t(1) << 28;

Evaluator::Evaluator(const Atoms &atoms, llvm::ArrayRef<std::string> names)
    : atoms(atoms), names(names), remembered(atoms.size()) {
  bind({});
}

void Evaluator::bind(llvm::ArrayRef<Argument> given) {
  arguments = given;
  clocks[0] = ++now;
}

void Evaluator::setVariable(unsigned number, int64_t value) {
  variables[number] = value;
  clocks[number + 1] = ++now;
}

llvm::Expected<Count> Evaluator::evaluate(const Formula &formula) {
  stepsLeft = kMaxSteps;
  Count value;
  if (!evaluate(formula, value))
    return llvm::createStringError(explainFault());
  return value;
}

bool Evaluator::evaluate(const Formula &formula, Count &value) {
  llvm::ArrayRef<Term> terms = formula.getTerms();
  if (terms.size() == 1)
    return multiply(terms.front(), value);
  value = 0;
  Count product;
  for (const Term &term : terms) {
    if (!multiply(term, product))
      return false;
    value += product;
  }
  return true;
}

bool Evaluator::multiply(const Term &term, Count &value) {
  value = term.coefficient;
  const Atom *firstFault = nullptr;
  for (AtomId id : term.factors) {
    if (const Count *factor = lookUp(id))
      value *= *factor;
    else if (!firstFault)
      firstFault = fault;
    // What a false condition guards may be unknown, or out of bounds.
    if (value == 0)
      return true;
  }
  return !firstFault || fail(*firstFault);
}

const Count *Evaluator::lookUp(AtomId id) {
  const Atom &atom = atoms[id];
  Remembered &known = remembered[id];
  // The innermost variable is set anew whenever an outer one has changed.
  uint64_t time = clocks[std::bit_width(atom.variables)];
  if (known.time != time) {
    known.fault = compute(atom, known.value) ? nullptr : fault;
    known.time = time;
  }
  fault = known.fault;
  return fault ? nullptr : &known.value;
}

bool Evaluator::compute(const Atom &atom, Count &value) {
  switch (atom.opcode) {
  case Opcode::Unknown:
    return fail(atom);
  case Opcode::Size:
  case Opcode::Element:
  case Opcode::Length:
    return read(atom, value);
  case Opcode::Variable:
    value = Count(variables[atom.number]);
    return true;
  case Opcode::Sum:
  case Opcode::Search:
    return iterate(atom, value);
  case Opcode::Checked:
    return evaluate(atom.operands[0], value) && (value >= 0 || fail(atom));
  case Opcode::Positive:
    if (!evaluate(atom.operands[0], value))
      return false;
    value = value > 0;
    return true;
  default:
    Count a, b;
    if (!evaluate(atom.operands[0], a) || !evaluate(atom.operands[1], b))
      return false;
    std::optional<Count> result = apply(atom.opcode, a, b);
    if (!result)
      return fail(atom);
    value = *result;
    return true;
  }
}

bool Evaluator::read(const Atom &atom, Count &value) {
  if (atom.number >= arguments.size())
    return fail(atom);
  const Argument &argument = arguments[atom.number];
  llvm::ArrayRef<int64_t> numbers = argument.shape;
  if (atom.opcode != Opcode::Size) {
    if (!argument.elements)
      return atom.operands.size() > 1 ? evaluate(atom.operands[1], value)
                                      : fail(atom);
    numbers = *argument.elements;
  }

  if (!evaluate(atom.operands[0], value))
    return false;
  bool isLength = atom.opcode == Opcode::Length;
  if (value < 0 || value >= std::ssize(numbers) - isLength)
    return fail(atom);
  const int64_t *number = &numbers[int64_t(value)];
  value = isLength ? Count(number[1]) - number[0] : Count(number[0]);
  return atom.opcode == Opcode::Element || value >= 0 || fail(atom);
}

bool Evaluator::iterate(const Atom &atom, Count &value) {
  Count bound, term;
  if (!evaluate(atom.operands[0], bound))
    return false;
  bool isSum = atom.opcode == Opcode::Sum;
  if (bound > (isSum ? stepsLeft : INT64_MAX))
    return fail(atom);
  int64_t count = bound > 0 ? int64_t(bound) : 0;

  // The atom may be the value of an earlier loop, used within a later one.
  int64_t outerValue = variables[atom.number];
  uint64_t outerTime = clocks[atom.number + 1];
  auto evaluateAt = [&](int64_t position) {
    setVariable(atom.number, position);
    return evaluate(atom.operands[1], term);
  };
  bool isKnown = true;
  if (isSum) {
    stepsLeft -= count;
    Count total;
    for (int64_t position = 0; position < count && isKnown; ++position) {
      isKnown = evaluateAt(position);
      total += term;
    }
    value = total;
  } else {
    int64_t last = 0;
    for (int64_t end = count; end - last > 1 && isKnown;) {
      int64_t middle = last + (end - last) / 2;
      isKnown = evaluateAt(middle);
      (term != 0 ? last : end) = middle;
    }
    value = Count(last);
  }
  variables[atom.number] = outerValue;
  clocks[atom.number + 1] = outerTime;
  return isKnown;
}

bool Evaluator::fail(const Atom &atom) {
  fault = &atom;
  return false;
}

std::string Evaluator::explainFault() const {
  auto getName = [&] { return "'" + names[fault->number] + "'"; };
  switch (fault->opcode) {
  case Opcode::Unknown:
  case Opcode::Checked:
    return fault->reason;
  case Opcode::Size:
    return "the sizes of " + getName() + " are not given";
  case Opcode::Element:
  case Opcode::Length:
    if (fault->number < arguments.size() &&
        !arguments[fault->number]
             .elements.value_or(llvm::ArrayRef<int64_t>())
             .empty())
      return "the elements of " + getName() + " are too few or out of order";
    return "the elements of " + getName() + " are not given";
  case Opcode::Sum:
  case Opcode::Search:
    return "a loop has too many different iterations to add up";
  default:
    return "a size is divided by zero";
  }
}

} // namespace gdn::flops
