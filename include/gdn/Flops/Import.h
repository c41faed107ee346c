// From a Hugging Face config.json to IR. The importer says which ops a model
// has and on which shapes; what they cost is the analysis's business.

#ifndef GDN_FLOPS_IMPORT_H
#define GDN_FLOPS_IMPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace gdn::importer {

struct ImportedModel {
  /// One public function, whose arguments are a packed row and the weights.
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// What was assumed or left out.
  std::vector<std::string> notes;
  /// If the model takes no images, the reason.
  std::string whyNoImages;
  /// Whether some attention sees an indexer's choice, and not a mask's.
  bool selectsKeys = false;
};

/// `json` is UTF-8. The result is for counting: it has every contraction of the
/// model and the dataflow between them, but no norm, rotary embedding,
/// activation or routing, and layers of one kind share their weights.
llvm::Expected<ImportedModel> importConfig(llvm::StringRef json,
                                           int64_t mtpLayers,
                                           mlir::MLIRContext &context);

} // namespace gdn::importer

#endif // GDN_FLOPS_IMPORT_H
