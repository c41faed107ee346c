#include "Fuzzer.h"

#include "Flops/Import/Families.h"

using namespace gdn::importer;

llvm::Error fuzz(llvm::StringRef bytes) {
  llvm::Expected<llvm::json::Value> root = parseJson(bytes);
  if (!root)
    return root.takeError();
  if (!root->getAsObject())
    return llvm::createStringError("it is no object");
  Findings findings;
  Model model = readModel(Config(*root->getAsObject(), findings));
  if (!findings.fault.empty())
    return llvm::createStringError(findings.fault);
  require(!model.language.layers.empty() && model.language.hidden > 0,
          "a model has layers and a width");
  return llvm::Error::success();
}
