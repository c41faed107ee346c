// Puts a whole model together: tower, language model, logits and MTP.

#include "gdn/Flops/Import.h"

#include "Blocks.h"
#include "Families.h"

#include "gdn/Dialect/Gdn/IR/Gdn.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace gdn;
using namespace gdn::importer;
using llvm::formatv;

static constexpr int64_t kDynamic = ShapedType::kDynamic;

//===----------------------------------------------------------------------===//
// The vision tower
//===----------------------------------------------------------------------===//

/// From the patches that leave a layer to tokens of the row.
static Value emitMerger(Function &f, const Tower &tower, Value x) {
  int64_t merged = tower.layout.merge * tower.layout.merge;
  if (tower.hasClassToken)
    x = f.slice(x, 1, 0, tower.patchesPerTile);
  // One patch of each square stands for their average.
  if (tower.averagesPatches)
    x = f.slice(x, 1, 0, tower.patchesPerTile / merged);
  x = f.regroup(x, getFeatures(x) * (tower.averagesPatches ? 1 : merged));
  auto project = [&](Value input, StringRef name, int64_t outputs) {
    return f.linear(
        input, f.getWeight("merger." + name, {outputs, getFeatures(input)}),
        "vision/merger");
  };
  for (auto [index, width] : llvm::enumerate(tower.mergerWidths))
    x = project(x, "fc" + std::to_string(index + 1), width);
  return tower.mergerMlp ? emitMlp(f, x, *tower.mergerMlp, project) : x;
}

static DictionaryAttr describe(Builder &b, const flops::ImageLayout &layout) {
  NamedAttrList fields;
  for (auto [name, size] : {std::pair{"patch", layout.patch},
                            {"merge", layout.merge},
                            {"side", layout.side},
                            {"tile", layout.tile}})
    if (size != 0)
      fields.set(name, b.getI64IntegerAttr(size));
  return fields.getDictionary(b.getContext());
}

/// Gives `text` with the images' tokens in it.
static Value emitTower(Function &f, const Tower &tower, Value text) {
  OpBuilder &b = f.getBuilder();
  f.getOp()->setAttr(flops::kImagesAttr, describe(b, tower.layout));

  Scope scope{.name = "vision.layers", .part = "vision"};
  Value x;
  if (tower.patchesPerTile > 0) {
    x = f.getInput("pixels", "tiles", b.getBF16Type(),
                   {kDynamic, tower.patchesPerTile, tower.patchValues});
  } else {
    x = f.getInput("pixels", "patches", b.getBF16Type(),
                   {1, kDynamic, tower.patchValues});
    scope.boundaries =
        f.getInput("image_cu_seqlens", "images", b.getI64Type(), kDynamic);
  }
  f.getOp().setArgAttr(cast<BlockArgument>(x).getArgNumber(),
                       flops::kFrozenAttr, b.getUnitAttr());

  int64_t hidden = tower.stack.hidden;
  x = f.linear(x, f.getWeight("vision.patch_embed", {hidden, getFeatures(x)}),
               scope.getPart("patch_embed"));
  if (tower.hasClassToken) {
    Function::Sizes sizes = f.getSizes(x);
    sizes[1] = f.constant(tower.patchesPerTile + 1);
    x = f.blend(tensor::EmptyOp::create(b, f.named("with_class_token"), sizes,
                                        b.getBF16Type()),
                x);
  }

  BlockCaller blocks(f, scope);
  for (auto [index, layer] : llvm::enumerate(tower.stack.layers)) {
    x = blocks.apply(layer, x);
    if (llvm::is_contained(tower.tappedLayers, int64_t(index)))
      text = f.blend(text, emitMerger(f, tower, x));
  }
  if (tower.hasPoolingHead) {
    BlockCaller head(
        f, {.name = "vision.head", .part = "vision/head", .hasRoles = false});
    const Layer &layer = tower.stack.layers.back();
    head.apply(layer.feedForward,
               head.apply(layer.mixer, x, /*onlyLast=*/true));
  }
  return f.blend(text, emitMerger(f, tower, x));
}

//===----------------------------------------------------------------------===//
// The language model
//===----------------------------------------------------------------------===//

/// An MTP layer has the model's widest attention and its last feed-forward.
static std::optional<Layer> getMtpLayer(const Stack &stack) {
  std::optional<Layer> mtp;
  for (const Layer &layer : stack.layers)
    if (const auto *attention = std::get_if<Attention>(&layer.mixer))
      if (!mtp || (!attention->mask.window && !attention->mask.chunk))
        mtp = {*attention, stack.layers.back().feedForward};
  return mtp;
}

static void emitModel(ModuleOp module, const Model &model, int64_t mtpLayers) {
  Function f(module, "model");
  OpBuilder &b = f.getBuilder();
  int64_t hidden = model.language.hidden;

  // The rows that the lookup gives stand for the table, which costs nothing.
  Value embedded = f.getInput("language.embeddings", "tokens", b.getBF16Type(),
                              {1, kDynamic, hidden});
  Scope scope{.name = "language.layers",
              .boundaries = f.getInput("cu_seqlens", "documents",
                                       b.getI64Type(), kDynamic)};
  if (model.tower) {
    embedded = emitTower(f, *model.tower, embedded);
    if (model.tower->isBidirectionalInText)
      scope.spans = f.getInput("image_spans", "image_spans", b.getI64Type(),
                               {kDynamic, 2});
  }

  Value x = embedded;
  BlockCaller blocks(f, scope);
  for (const Layer &layer : model.language.layers)
    x = blocks.apply(layer, x);
  if (model.labels == 0)
    return f.finish(x);
  Value head = f.getWeight("language.logits",
                           {model.labels.value_or(model.vocabulary), hidden});
  SmallVector<Value> logits{f.linear(x, head, "logits")};

  // Each predicts one token further, from the last state and the embeddings.
  BlockCaller mtp(
      f, {"mtp", "mtp", /*hasRoles=*/false, scope.boundaries, scope.spans});
  for (int64_t index = 0; index < mtpLayers; ++index) {
    x = tensor::ConcatOp::create(b, f.named("joined"), 2,
                                 ValueRange{x, embedded});
    x = f.linear(x, f.getWeight("mtp.projection", {hidden, 2 * hidden}), "mtp");
    x = mtp.apply(*getMtpLayer(model.language), x);
    logits.push_back(f.linear(x, head, "mtp"));
  }
  f.finish(logits);
}

//===----------------------------------------------------------------------===//
// From text to module
//===----------------------------------------------------------------------===//

/// Models with several streams differ in how their MTP layers join them.
static bool hasStreams(const Model &model) {
  return llvm::any_of(model.language.layers,
                      [](const Layer &layer) { return !layer.before.empty(); });
}

/// Says where the count differs from what the config's author may expect.
static void addNotes(const Config &config, const Model &model,
                     int64_t mtpLayers) {
  int64_t stated = model.statedMtpLayers;
  if (stated == 0 || mtpLayers > 0 || model.labels)
    return;
  std::string note =
      formatv("the config has {0} MTP layer{1}, which the count leaves out",
              stated, stated == 1 ? "" : "s");
  if (!hasStreams(model))
    note += formatv("; if training runs {1}, ask for {1} with --mtp {0}",
                    stated, stated == 1 ? "it" : "them");
  config.addNote(note);
}

/// `Model::labels`, by the name of the model's class in transformers.
static std::optional<int64_t> readLabels(const Config &config) {
  std::vector<StringRef> names = config.getTexts("architectures");
  StringRef name = names.empty() ? "ForCausalLM" : names.front();
  if (name.ends_with("ForCausalLM") ||
      name.ends_with("ForConditionalGeneration"))
    return std::nullopt;
  if (name.ends_with("ForQuestionAnswering"))
    return 2;
  if (name.ends_with("ForSequenceClassification") ||
      name.ends_with("ForTokenClassification"))
    return config.has("id2label") && !config.has("num_labels")
               ? config.getSection("id2label").countFields()
               : config.getSizeOr("num_labels", 2);
  // The class without a head is named after its type, as "Qwen3VLModel" is.
  auto simplify = [](StringRef text) {
    std::string lower = text.lower();
    std::erase(lower, '_');
    return StringRef(lower).split("text").first.str();
  };
  if (StringRef base = name;
      !base.consume_back("Model") ||
      simplify(base) != simplify(config.getText("model_type")))
    config.refuse("architectures",
                  "names " + name +
                      ", whose head is not known; without this field it is "
                      "counted as a language model");
  return 0;
}

llvm::Expected<ImportedModel> importer::importConfig(StringRef json,
                                                     int64_t mtpLayers,
                                                     MLIRContext &context) {
  llvm::Expected<llvm::json::Value> root = parseJson(json);
  if (!root)
    return root.takeError();
  if (!root->getAsObject())
    return llvm::createStringError("a config must be a JSON object");

  Findings findings;
  Config config(*root->getAsObject(), findings);
  Model model = readModel(config);
  model.labels = readLabels(config);
  addNotes(config, model, mtpLayers);
  if (!findings.fault.empty())
    return llvm::createStringError(findings.fault);
  if (mtpLayers > 0 && model.labels)
    return llvm::createStringError(
        "an MTP layer predicts tokens, and this model has no head for that");
  if (mtpLayers > 0 && !getMtpLayer(model.language))
    return llvm::createStringError(
        "an MTP layer repeats an attention layer, and this model has none");

  if (mtpLayers > 0 && hasStreams(model))
    return llvm::createStringError("the MTP layers of a model with several "
                                   "residual streams cannot be counted");

  ImportedModel imported{.notes = std::move(findings.notes)};
  for (const Layer &layer : model.language.layers)
    if (const auto *attention = std::get_if<Attention>(&layer.mixer))
      imported.selectsKeys |= attention->selection.has_value();
  if (!findings.defaults.empty())
    imported.notes.push_back("transformers' defaults stand in for: " +
                             llvm::join(findings.defaults, ", "));
  if (!model.tower) {
    imported.whyNoImages = "the config describes no vision tower";
  } else if (!model.tower->flaw.empty()) {
    imported.whyNoImages = model.tower->flaw;
    model.tower.reset();
  }

  context.loadDialect<GdnDialect, arith::ArithDialect, func::FuncDialect,
                      scf::SCFDialect, tensor::TensorDialect>();
  imported.module = ModuleOp::create(UnknownLoc::get(&context));
  emitModel(*imported.module, model, mtpLayers);
  return imported;
}
