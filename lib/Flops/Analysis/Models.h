// What each op costs, and what it gives.

#ifndef GDN_LIB_FLOPS_ANALYSIS_MODELS_H
#define GDN_LIB_FLOPS_ANALYSIS_MODELS_H

#include "Counter.h"

#include "gdn/Flops/Analysis/Interface.h"

namespace gdn::flops {

/// Attaches CountableOpInterface to each of `Ops`, as `Model::count`.
template <typename Model, typename... Ops>
struct Attach {
  template <typename Op>
  struct External : CountableOpInterface::ExternalModel<External<Op>, Op> {
    void count(mlir::Operation *op, Counter &counter) const {
      Model{counter}.count(mlir::cast<Op>(op));
    }
  };

  static void to(mlir::MLIRContext &context) {
    (Ops::template attachInterface<External<Ops>>(context), ...);
  }
};

void attachGdnModels(mlir::MLIRContext &context);
void attachTileModels(mlir::MLIRContext &context);

/// Derives the results of an upstream op that holds no contraction. Returns
/// false for any other op.
bool followGlue(mlir::Operation *op, Counter &counter);

} // namespace gdn::flops

#endif // GDN_LIB_FLOPS_ANALYSIS_MODELS_H
