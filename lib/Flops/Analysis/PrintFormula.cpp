// Formulas as text.

#include "gdn/Flops/Analysis/Formula.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

namespace gdn::flops {
namespace {

/// A shared atom from this height on gets a name, which keeps the text from
/// growing exponentially.
constexpr unsigned kNamedHeight = 3;

struct Printer {
  void countUses(const Formula &formula) {
    for (const Term &term : formula.getTerms())
      for (AtomId id : term.factors)
        if (++uses[id] == 1)
          for (const Formula &operand : atoms[id].operands)
            countUses(operand);
  }

  void print(const Formula &formula) {
    if (formula.isZero())
      os << 0;
    bool isFirst = true;
    for (const Term &term : formula.getTerms()) {
      if (!std::exchange(isFirst, false))
        os << (term.coefficient < 0 ? " - " : " + ");
      else if (term.coefficient < 0)
        os << "-";
      print(term);
    }
  }

  void print(const Term &term) {
    llvm::ListSeparator times(" * ");
    if (term.factors.empty() || abs(term.coefficient) != 1)
      os << times << abs(term.coefficient);
    for (llvm::ArrayRef<AtomId> rest = term.factors; !rest.empty();) {
      size_t power = llvm::count(rest, rest.front());
      os << times;
      printUse(rest.front());
      if (power > 1)
        os << "^" << power;
      rest = rest.drop_front(power);
    }
  }

  void printUse(AtomId id) {
    if (uses[id] == 1 || atoms[id].height < kNamedHeight)
      return print(atoms[id]);
    named.insert(id);
    os << "t" << llvm::find(named, id) - named.begin();
  }

  void print(const Atom &atom) {
    auto spell = [&](const llvm::Twine &open, const char *between,
                     const char *close) {
      os << open;
      print(atom.operands[0]);
      if (between) {
        os << between;
        print(atom.operands[1]);
      }
      os << close;
    };
    std::string variable = "i" + std::to_string(atom.number);
    switch (atom.opcode) {
    case Opcode::Unknown:
      llvm_unreachable("only its reason is printed");
    case Opcode::Size:
      return spell(names[atom.number] + ".", nullptr, "");
    case Opcode::Element:
      return spell(names[atom.number] + "[", nullptr, "]");
    case Opcode::Length:
      return spell("length(" + names[atom.number] + ", ", nullptr, ")");
    case Opcode::Variable:
      os << variable;
      return;
    case Opcode::Sum:
      return spell("sum(" + variable + " < ", ": ", ")");
    case Opcode::Search:
      return spell("last(" + variable + " < ", ": ", ")");
    case Opcode::Checked:
      return spell("(", nullptr, ")");
    case Opcode::Positive:
      return spell("(", nullptr, " > 0)");
    case Opcode::Min:
      return spell("min(", ", ", ")");
    case Opcode::Max:
      return spell("max(", ", ", ")");
    case Opcode::Div:
      return spell("div(", ", ", ")");
    case Opcode::Rem:
      return spell("rem(", ", ", ")");
    case Opcode::CeilDiv:
      return spell("ceildiv(", ", ", ")");
    }
  }

  const Atoms &atoms;
  llvm::ArrayRef<std::string> names;
  std::string text;
  llvm::raw_string_ostream os{text};
  llvm::MapVector<AtomId, unsigned> uses;
  llvm::SetVector<AtomId> named;
};

} // namespace

std::string toString(const Formula &formula, const Atoms &atoms,
                     llvm::ArrayRef<std::string> names) {
  Printer printer{atoms, names};
  printer.countUses(formula);
  for (auto [id, count] : printer.uses)
    if (atoms[id].opcode == Opcode::Unknown)
      return "unknown, because " + atoms[id].reason;

  printer.print(formula);
  // Spelling one out may name more.
  for (size_t number = 0; number < printer.named.size(); ++number) {
    printer.os << (number == 0 ? ", where t" : ", t") << number << " = ";
    printer.print(atoms[printer.named[number]]);
  }
  return printer.text;
}

} // namespace gdn::flops
