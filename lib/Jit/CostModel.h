// What one run of a program costs.

#ifndef GDN_LIB_JIT_COSTMODEL_H
#define GDN_LIB_JIT_COSTMODEL_H

#include "Engine.h"

#include "gdn/Flops/Analysis.h"

namespace gdn {

class Source;

/// It parses two texts and runs no pass, so a program from the cache has one
/// too. It keeps no IR, and any number of threads may use it.
class CostModel {
public:
  CostModel(const Request &request, const CompiledProgram &compiled);

  /// `call` has passed the checks of its inputs.
  RunCost getCost(const Call &call) const;

private:
  /// The formulas of one text, or why it has none.
  struct Analysis {
    explicit Analysis(llvm::Expected<std::unique_ptr<Source>> source);
    Quantity evaluate(flops::Formula flops::Formulas::*which,
                      llvm::ArrayRef<flops::Argument> arguments) const;

    std::optional<flops::Formulas> formulas;
    std::string problem;
  };

  /// Of the program as it was written, and of its tile IR.
  Analysis model, kernels;
  bool hasTensorCores;
};

} // namespace gdn

#endif // GDN_LIB_JIT_COSTMODEL_H
