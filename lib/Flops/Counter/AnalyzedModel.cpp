// Imports or parses a model, and applies the options as edits of its IR. So the
// IR that is printed is the IR that is counted.

#include "AnalyzedModel.h"

#include "gdn/Compiler/IrContext.h"
#include "gdn/Compiler/Limits.h"
#include "gdn/Dialect/Gdn/IR/Gdn.h"
#include "gdn/Dialect/Tile/IR/Tile.h"
#include "gdn/Flops/Import.h"
#include "gdn/Runtime/Failure.h"

#include "mlir/IR/Verifier.h"

#include <set>

using namespace mlir;
using namespace gdn;

static constexpr int64_t kMaxMtpLayers = 4096;

//===----------------------------------------------------------------------===//
// Options
//===----------------------------------------------------------------------===//

static void makeBidirectional(ModuleOp module) {
  module.walk([](AttentionOp op) {
    op.setMaskAttr(MaskAttr::get(op.getContext(), MaskKind::Bidirectional,
                                 /*window=*/0, /*chunk=*/0));
    op.getSpansMutable().clear();
  });
}

/// "a", "a.b" and "a.b.c" for "a.b.c".
static SmallVector<StringRef> getPrefixes(StringRef name) {
  SmallVector<StringRef> prefixes;
  for (size_t dot = 0; dot != StringRef::npos;) {
    dot = name.find('.', dot + 1);
    prefixes.push_back(name.take_front(dot));
  }
  return prefixes;
}

static llvm::Error freeze(ModuleOp module, StringRef group) {
  std::set<StringRef> known;
  bool found = false;
  for (auto function : module.getOps<func::FuncOp>()) {
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
      auto name = function.getArgAttrOfType<StringAttr>(index, tile::kNameAttr);
      if (!name || !getElementTypeOrSelf(type).isFloat())
        continue;
      SmallVector<StringRef> prefixes = getPrefixes(name);
      // The single matrices of the layers would swamp the list.
      if (!function.getArgAttr(index, flops::kFrozenAttr))
        known.insert(prefixes.begin(),
                     prefixes.begin() + std::min<size_t>(prefixes.size(), 3));
      if (!llvm::is_contained(prefixes, group))
        continue;
      function.setArgAttr(index, flops::kFrozenAttr,
                          UnitAttr::get(module.getContext()));
      found = true;
    }
  }
  if (found)
    return llvm::Error::success();
  return makeFailure(
      ErrorKind::InvalidArgument,
      "there is no '{0}' to freeze; the model trains: {1}", group,
      known.empty() ? "nothing that has a name" : llvm::join(known, ", "));
}

static llvm::Expected<flops::Convention> parseConvention(StringRef name) {
  if (name.equals_insensitive("exact"))
    return flops::Convention::Exact;
  if (name.equals_insensitive("megatron") || name.equals_insensitive("maxtext"))
    return flops::Convention::Megatron;
  return makeFailure(ErrorKind::InvalidArgument,
                     "the convention '{0}' is not among the known ones: exact, "
                     "megatron, maxtext",
                     name);
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

static llvm::Error blameText(ErrorKind kind, const FlopOptions &options,
                             llvm::Error error) {
  return makeFailure(kind, "{0}: {1}", options.fileName,
                     toString(std::move(error)));
}

static llvm::Expected<AnalyzedModel>
analyze(ModuleOp module, const FlopOptions &options, AnalyzedModel model) {
  if (llvm::Error error =
          parseConvention(options.convention).moveInto(model.convention))
    return error;
  if (options.bidirectional)
    makeBidirectional(module);
  for (const std::string &group : options.frozen)
    if (llvm::Error error = freeze(module, group))
      return error;
  if (llvm::Error error =
          flops::analyze(module, model.convention).moveInto(model.formulas))
    return blameText(ErrorKind::InvalidProgram, options, std::move(error));

  llvm::raw_string_ostream os(model.ir);
  module.print(os, OpPrintingFlags().assumeVerified().printNameLocAsPrefix());
  return model;
}

llvm::Expected<AnalyzedModel>
AnalyzedModel::fromConfig(StringRef json, const FlopOptions &options) {
  if (options.mtpLayers < 0 || options.mtpLayers > kMaxMtpLayers)
    return makeFailure(ErrorKind::InvalidArgument,
                       "the MTP layers must number from 0 to {0}, got {1}",
                       kMaxMtpLayers, options.mtpLayers);
  IrContext context;
  llvm::Expected<importer::ImportedModel> imported =
      importer::importConfig(json, options.mtpLayers, context);
  if (!imported)
    return blameText(ErrorKind::InvalidArgument, options, imported.takeError());
  if (options.bidirectional && imported->selectsKeys)
    return makeFailure(ErrorKind::InvalidArgument,
                       "{0}: an indexer picks this model's keys, so its "
                       "attention cannot be bidirectional",
                       options.fileName);
  // Each field is in range, but a product of them need not be.
  if (failed(verify(*imported->module)))
    return makeFailure(
        ErrorKind::InvalidProgram,
        context.takeDiagnostics(options.fileName +
                                " describes a model that the ops cannot hold"));
  return analyze(*imported->module, options,
                 {.notes = std::move(imported->notes),
                  .whyNoImages = std::move(imported->whyNoImages)});
}

llvm::Expected<AnalyzedModel>
AnalyzedModel::fromIR(StringRef text, const FlopOptions &options) {
  if (options.mtpLayers != 0)
    return makeFailure(ErrorKind::InvalidArgument,
                       "MTP layers can be added only to a config; {0} is IR, "
                       "which holds all the layers that count",
                       options.fileName);
  llvm::Expected<std::string> decoded = decodeIr(text, options.fileName);
  if (!decoded)
    return withKind(ErrorKind::InvalidProgram, decoded.takeError());
  IrContext context;
  OwningOpRef<ModuleOp> module = context.parse(*decoded, options.fileName);
  if (!module)
    return makeFailure(
        ErrorKind::InvalidProgram,
        context.takeDiagnostics(options.fileName + " is not valid IR"));
  return analyze(*module, options, {});
}
