// What a FlopCounter keeps of a config or of IR.

#ifndef GDN_LIB_FLOPS_COUNTER_ANALYZEDMODEL_H
#define GDN_LIB_FLOPS_COUNTER_ANALYZEDMODEL_H

#include "gdn/Flops.h"
#include "gdn/Flops/Analysis.h"

namespace gdn {

/// It holds no MLIR context, so any number of threads may read it.
struct AnalyzedModel {
  static llvm::Expected<AnalyzedModel> fromConfig(llvm::StringRef json,
                                                  const FlopOptions &options);
  static llvm::Expected<AnalyzedModel> fromIR(llvm::StringRef text,
                                              const FlopOptions &options);

  flops::Formulas formulas;
  flops::Convention convention = flops::Convention::Exact;
  std::string ir;
  std::vector<std::string> notes;
  /// If a config's model takes no images, the reason.
  std::string whyNoImages;
};

} // namespace gdn

#endif // GDN_LIB_FLOPS_COUNTER_ANALYZEDMODEL_H
