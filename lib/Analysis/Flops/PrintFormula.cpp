// Formulas as text.

#include "gdn/Analysis/Flops/Formula.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

namespace gdn::flops {
namespace {

/// Shared atoms are spelled out at each use, so the text can grow
/// exponentially.
constexpr size_t kMaxLetters = 4000;

struct Printer {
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
      print(atoms[rest.front()]);
      if (power > 1)
        os << "^" << power;
      rest = rest.drop_front(power);
    }
  }

  void print(const Atom &atom) {
    if (atom.opcode == Opcode::Unknown && !unknown)
      unknown = &atom;
    if (text.size() > kMaxLetters)
      return;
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
      return;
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
  const Atom *unknown = nullptr;
};

} // namespace

std::string toString(const Formula &formula, const Atoms &atoms,
                     llvm::ArrayRef<std::string> names) {
  Printer printer{atoms, names};
  printer.print(formula);
  if (printer.unknown)
    return "unknown, because " + printer.unknown->reason;
  if (printer.text.size() > kMaxLetters)
    return printer.text.substr(0, kMaxLetters) + "...";
  return printer.text;
}

} // namespace gdn::flops
