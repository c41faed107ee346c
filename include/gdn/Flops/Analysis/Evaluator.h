// The values of formulas, for given arguments.

#ifndef GDN_FLOPS_ANALYSIS_EVALUATOR_H
#define GDN_FLOPS_ANALYSIS_EVALUATOR_H

#include "gdn/Flops/Analysis/Formula.h"

#include "llvm/Support/Error.h"

#include <array>

namespace gdn::flops {

/// What is known of one argument of a call.
struct Argument {
  llvm::SmallVector<int64_t, 4> shape;
  /// Of an integer tensor, in row-major order, if the caller can read them.
  std::optional<llvm::ArrayRef<int64_t>> elements;
};

/// It only reads the atoms, so each thread may have its own over one table.
class Evaluator {
public:
  /// `names` are what messages call the arguments.
  Evaluator(const Atoms &atoms, llvm::ArrayRef<std::string> names);

  /// `arguments` must stay as they are until the next call of this.
  void bind(llvm::ArrayRef<Argument> arguments);

  /// An error's message completes "unknown, because ...".
  llvm::Expected<Count> evaluate(const Formula &formula);

private:
  /// A value holds for as long as `time` is that of the atom's clock.
  struct Remembered {
    uint64_t time = 0;
    Count value;
    const Atom *fault = nullptr;
  };

  // These return false if the value is unknown, and leave its cause in `fault`.
  bool evaluate(const Formula &formula, Count &value);
  bool multiply(const Term &term, Count &value);
  const Count *lookUp(AtomId id);
  bool compute(const Atom &atom, Count &value);
  bool read(const Atom &atom, Count &value);
  bool iterate(const Atom &atom, Count &value);
  bool fail(const Atom &atom);

  void setVariable(unsigned number, int64_t value);
  std::string explainFault() const;

  const Atoms &atoms;
  llvm::ArrayRef<std::string> names;
  llvm::ArrayRef<Argument> arguments;
  std::vector<Remembered> remembered;
  std::array<int64_t, Atoms::kMaxVariables> variables = {};
  /// When the arguments, and then each variable, last changed.
  std::array<uint64_t, Atoms::kMaxVariables + 1> clocks = {};
  uint64_t now = 0;
  int64_t stepsLeft = 0;
  const Atom *fault = nullptr;
};

} // namespace gdn::flops

#endif // GDN_FLOPS_ANALYSIS_EVALUATOR_H
