// The language models. A new family is one function and one row of kFamilies.
//
// The sizes that every published config of a family states must be there. Any
// other field falls back on the default of transformers.

#include "Families.h"

#include "Decoder.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace gdn::importer;
using llvm::formatv;
using llvm::StringRef;

//===----------------------------------------------------------------------===//
// Llama
//===----------------------------------------------------------------------===//

static Model readLlama(const Config &c) {
  Attention attention = readAttention(c, {});
  return readDecoder(c, always(attention), always(readMlp(c)));
}

static Model readLlama4(const Config &c) {
  Attention full = readAttention(c, {.keyHeads = 8, .headSize = 128});
  // transformers' chunks are causal whatever `is_causal` says.
  Attention chunked = full;
  chunked.mask = {.chunk = c.getLimitOr("attention_chunk_size", 8192)};

  // In spite of the name, 1 marks a layer with rotary embeddings.
  std::vector<int64_t> rotary = c.getIntegers("no_rope_layers");
  if (!rotary.empty() && std::ssize(rotary) < readDepth(c))
    c.refuse("no_rope_layers", "has fewer entries than 'num_hidden_layers'");
  auto pattern = [&](int64_t index) {
    bool isFull = index < std::ssize(rotary)
                      ? rotary[index] == 0
                      : endsPeriod(c, index, "no_rope_layer_interval", 4);
    return isFull ? kFull : kChunked;
  };

  std::vector<int64_t> moeLayers = c.getIntegers("moe_layers");
  auto feedForward = [&](int64_t index) -> Block {
    if (c.has("moe_layers")
            ? !llvm::is_contained(moeLayers, index)
            : !endsPeriod(c, index, "interleave_moe_layer_step", 1))
      return readMlp(c, "intermediate_size_mlp");
    Moe moe = readMoe(c, "num_local_experts", "intermediate_size");
    moe.sharedWidth = moe.width;
    return moe;
  };
  return readDecoder(
      c, readLayerTypes(c, {{kFull, full}, {kChunked, chunked}}, pattern),
      feedForward);
}

//===----------------------------------------------------------------------===//
// Mistral, gpt-oss and Gemma
//===----------------------------------------------------------------------===//

/// With `layer_types`, transformers loads a Mistral as a Ministral.
static Model readMistral(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 8});
  int64_t window = c.getLimitOr("sliding_window", 4096);
  BlockRule mixer =
      readLayerTypes(c, fullOrSliding(attention, window),
                     [&](int64_t) { return window ? kSliding : kFull; });
  return readDecoder(c, mixer, always(readMlp(c)));
}

static Model readMixtral(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 8});
  attention = withWindow(attention, c.getLimitOr("sliding_window", 0));
  Moe moe = readMoe(c, c.pick("num_experts", "num_local_experts"),
                    "intermediate_size");
  return readDecoder(c, always(attention), always(moe));
}

static Model readGptOss(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 8, .headSize = 64});
  int64_t window = c.getLimitOr("sliding_window", 128);
  BlockRule mixer =
      readLayerTypes(c, fullOrSliding(attention, window), [&](int64_t index) {
        return window && index % 2 == 0 ? kSliding : kFull;
      });
  StringRef activeKey =
      c.has("num_experts_per_tok")
          ? "num_experts_per_tok"
          : c.pick("experts_per_token", "num_experts_per_tok");
  Moe moe = readMoe(c, c.pick("num_experts", "num_local_experts"),
                    "intermediate_size", activeKey);
  return readDecoder(c, mixer, always(moe));
}

static Model readGemma3(const Config &c) {
  Attention attention =
      readAttention(c, {.heads = 8, .keyHeads = 4, .headSize = 256});
  int64_t window = c.getLimitOr("sliding_window", 4096);
  // Then the config's window is the sum of both sides.
  bool bothWays = c.getFlagOr("use_bidirectional_attention", false);
  BlockTypes mixers =
      fullOrSliding(attention, bothWays && window ? window / 2 + 1 : window);
  for (Block &block : llvm::make_second_range(mixers))
    std::get<Attention>(block).mask.bidirectional |= bothWays;
  BlockRule mixer = readLayerTypes(c, mixers, [&](int64_t index) {
    bool isFull = endsPeriod(c, index, "sliding_window_pattern", 6);
    return window && !isFull ? kSliding : kFull;
  });
  return readDecoder(c, mixer, always(readMlp(c)), /*vocabulary=*/262208);
}

//===----------------------------------------------------------------------===//
// Qwen
//===----------------------------------------------------------------------===//

static int64_t readQwenWindow(const Config &c) {
  return c.getFlagOr("use_sliding_window", false)
             ? c.getLimitOr("sliding_window", 4096)
             : 0;
}

static Moe readQwenMoe(const Config &c, StringRef expertsKey,
                       bool hasSharedExpert) {
  Moe moe = readMoe(c, expertsKey, "moe_intermediate_size");
  if (hasSharedExpert) {
    moe.sharedWidth =
        c.getSizeOr("shared_expert_intermediate_size", 512, {.least = 0});
    moe.hasSharedGate = true;
  }
  return moe;
}

/// Experts in every `decoder_sparse_step`th layer, but for `mlp_only_layers`.
static BlockRule readSparseLayers(const Config &c, StringRef expertsKey,
                                  bool hasSharedExpert) {
  std::vector<int64_t> denseLayers = c.getIntegers("mlp_only_layers");
  return [=](int64_t index) -> Block {
    if (c.getSize(expertsKey, {.least = 0}) > 0 &&
        !llvm::is_contained(denseLayers, index) &&
        endsPeriod(c, index, "decoder_sparse_step", 1))
      return readQwenMoe(c, expertsKey, hasSharedExpert);
    return readMlp(c);
  };
}

/// transformers saves Qwen3's `num_experts` under another name.
static BlockRule readQwen3SparseLayers(const Config &c) {
  return readSparseLayers(c, c.pick("num_local_experts", "num_experts"),
                          /*hasSharedExpert=*/false);
}

/// Gated DeltaNet, with gated attention in every few layers.
static BlockRule
readHybridLayers(const Config &c, int64_t defaultKeyHeads,
                 std::optional<Selection> selection = std::nullopt) {
  Attention attention =
      readAttention(c, {.keyHeads = defaultKeyHeads, .headSize = 256});
  attention.selection = selection;
  if (c.getFlagOr("attn_output_gate", true))
    attention.outputGates = attention.heads * attention.headSize;
  else
    c.addNote("'attn_output_gate' is false, so no output gate is counted; "
              "transformers would build one all the same");

  StringRef type = selection ? kIndexed : kFull;
  DeltaNet net = readDeltaNet(c, {16, 32, 128, 128});
  return readLayerTypes(
      c, {{type, attention}, {kLinear, net}}, [&](int64_t index) {
        return endsPeriod(c, index, "full_attention_interval", 4) ? type
                                                                  : kLinear;
      });
}

/// A window may start from some layer on.
static Model readDenseQwen(const Config &c, Attention attention) {
  int64_t window = readQwenWindow(c);
  BlockRule mixer =
      readLayerTypes(c, fullOrSliding(attention, window), [&](int64_t index) {
        return window && index >=
                             c.getSizeOr("max_window_layers", 28, {.least = 0})
                   ? kSliding
                   : kFull;
      });
  return readDecoder(c, mixer, always(readMlp(c)));
}

static Model readQwen2(const Config &c) {
  return readDenseQwen(c, readAttention(c, {.keyHeads = 32}));
}

static Model readQwen3(const Config &c) {
  return readDenseQwen(c, readAttention(c, {.keyHeads = 32, .headSize = 128}));
}

/// Its window is on all layers or on none.
static Model readQwen3Moe(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 4});
  attention = withWindow(attention, readQwenWindow(c));
  return readDecoder(c, always(attention), readQwen3SparseLayers(c));
}

static Model readQwen3Vl(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 32, .headSize = 128});
  return readDecoder(c, always(attention), always(readMlp(c)));
}

static Model readQwen3VlMoe(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 16});
  return readDecoder(c, always(attention), readQwen3SparseLayers(c));
}

static Model readQwen3Next(const Config &c) {
  BlockRule mixer = readHybridLayers(c, /*defaultKeyHeads=*/2);
  return readDecoder(
      c, mixer, readSparseLayers(c, "num_experts", /*hasSharedExpert=*/true));
}

static Model readQwen35(const Config &c) {
  BlockRule mixer = readHybridLayers(c, /*defaultKeyHeads=*/4);
  return readDecoder(c, mixer, always(readMlp(c)));
}

static Model readQwen35Moe(const Config &c) {
  BlockRule mixer = readHybridLayers(c, /*defaultKeyHeads=*/2);
  Moe moe = readQwenMoe(c, "num_experts", /*hasSharedExpert=*/true);
  return readDecoder(c, mixer, always(moe));
}

static Selection readSelection(const Config &c, StringRef budgetKey,
                               StringRef groupKey, int64_t defaultGroup) {
  Selection selection{.budget = c.getSizeOr(budgetKey, 2048),
                      .group = c.getSizeOr(groupKey, defaultGroup)};
  c.requireMultiple(budgetKey, selection.budget, groupKey, selection.group);
  return selection;
}

static Model readQwen4With(const Config &c, int64_t defaultIndexerHeads,
                           const BlockRule &feedForward) {
  Selection selection =
      readSelection(c, "indexer_budget", "indexer_compress_ratio", 4);
  selection.heads = c.getSizeOr("indexer_n_heads", defaultIndexerHeads);
  selection.headSize = c.getSizeOr("indexer_head_dim", 256);
  Model model = readDecoder(
      c, readHybridLayers(c, /*defaultKeyHeads=*/2, selection), feedForward);

  StreamMixer mixer{.streams = c.getSizeOr("hc_count", 4, kStreamRange),
                    .rank = c.getSizeOr("hc_lowrank", 320)};
  for (Layer &layer : model.language.layers)
    layer.before = {mixer, mixer};
  mixer.writes = false;
  model.language.layers.back().after = {mixer};
  return model;
}

static Model readQwen4(const Config &c) {
  return readQwen4With(c, /*defaultIndexerHeads=*/16, always(readMlp(c)));
}

static Model readQwen4Moe(const Config &c) {
  Moe moe = readQwenMoe(c, "num_experts", /*hasSharedExpert=*/true);
  Model model = readQwen4With(c, /*defaultIndexerHeads=*/4, always(moe));
  auto &[hidden, layers] = model.language;
  std::vector<int64_t> numbers = c.getIntegers("ple_layer_ids");
  for (int64_t number : std::set(numbers.begin(), numbers.end())) {
    if (number < 1 || number > std::ssize(layers)) {
      c.refuse("ple_layer_ids", "must number layers, from 1");
      break;
    }
    std::vector<Block> &before = layers[number - 1].before;
    before.insert(before.begin(),
                  NGrams{c.getSizeOr("ple_embed_dim", hidden, {}, hidden),
                         c.getSizeOr("hc_count", 4, kStreamRange),
                         c.getSizeOr("ple_conv_kernel_size", 4, kFilterRange)});
  }
  return model;
}

/// Its indexer has no defaults.
static Model readQwen4Exp(const Config &c) {
  for (StringRef key : {"indexer_n_heads", "indexer_head_dim", "indexer_budget",
                        "indexer_compress_ratio"})
    c.getSize(key);
  return readQwen4Moe(c);
}

//===----------------------------------------------------------------------===//
// OLMo and Lara
//===----------------------------------------------------------------------===//

static Model readOlmoHybrid(const Config &c) {
  Attention attention = readAttention(c, {});
  int64_t heads = attention.heads, last = readDepth(c) - 1;
  int64_t keyHeads = c.getSizeOr("linear_num_key_heads", heads, {}, heads);
  int64_t keySize = 3 * c.getSize("hidden_size") / (4 * keyHeads);
  int64_t valueSize =
      2 * c.getSizeOr("linear_key_head_dim", keySize, kStateRange, keySize);
  DeltaNet net = readDeltaNet(c, {heads, heads, keySize, valueSize},
                              /*defaultsFollow=*/true);
  BlockRule mixer = readLayerTypes(
      c, {{kFull, attention}, {kLinear, net}}, [&](int64_t index) {
        return index % 4 == std::min<int64_t>(last, 3) ? kFull : kLinear;
      });
  return readDecoder(c, mixer, always(readMlp(c)));
}

static Model readLaraMini(const Config &c) {
  BlockTypes mixers =
      fullOrSliding(readAttention(c, {.keyHeads = 4, .headSize = 128}),
                    c.getLimitOr("sliding_window", 512));
  mixers[kLinear] = readDeltaNet(c, {8, 16, 128, 128});
  BlockRule mixer = readLayerTypes(c, mixers, [](int64_t index) {
    return std::array{kLinear, kSliding, kLinear, kFull, kSliding}[index % 5];
  });
  Moe moe = readQwenMoe(c, "num_experts", /*hasSharedExpert=*/true);
  moe.hasSharedGate = false;
  return readDecoder(c, mixer, always(moe));
}

//===----------------------------------------------------------------------===//
// DeepSeek, and the models with Kimi Delta Attention that follow it
//===----------------------------------------------------------------------===//

/// MLPs in the first layers and then experts, unless `types` says otherwise.
/// Kimi's names for the fields count for more than DeepSeek's.
static BlockRule readDenseThenSparse(const Config &c, int64_t denseLayers,
                                     std::vector<StringRef> types,
                                     StringRef expertsKey, bool hasKimiNames) {
  auto pick = [=](StringRef kimi, StringRef usual) {
    return hasKimiNames ? c.pick(kimi, usual) : usual;
  };
  return [=](int64_t index) -> Block {
    if (types.empty() ? index < denseLayers : types[index] != "sparse")
      return readMlp(c);
    Moe moe = readMoe(c, expertsKey, "moe_intermediate_size",
                      pick("num_experts_per_token", "num_experts_per_tok"));
    moe.sharedWidth =
        moe.width * c.getSizeOr(pick("num_shared_experts", "n_shared_experts"),
                                1, {.least = 0});
    return moe;
  };
}

static Model readDeepSeekV3(const Config &c) {
  Attention attention = readLatentAttention(c, {1536, 512, 128, 64});
  BlockRule feedForward = readDenseThenSparse(
      c, c.getSizeOr("first_k_dense_replace", 3, {.least = 0}), {},
      c.pick("num_local_experts", "n_routed_experts"), /*hasKimiNames=*/false);
  return readDecoder(c, always(attention), feedForward);
}

static BlockRule readKimiFeedForward(const Config &c, int64_t defaultDense) {
  std::vector<StringRef> types = readForLayers(c, "mlp_layer_types");
  int64_t dense = types.empty() ? c.getSizeOr("first_k_dense_replace",
                                              defaultDense, {.least = 0})
                                : 0;
  return readDenseThenSparse(c, dense, types,
                             c.pick("num_experts", "num_local_experts"),
                             /*hasKimiNames=*/true);
}

static DeltaNet makeKda(int64_t heads, int64_t size, int64_t convWidth) {
  return {heads, heads, size, size, convWidth, /*hasChannelGates=*/true};
}

/// A field of `linear_attn_config` counts for more than its twin outside.
static DeltaNet readKimiKda(const Config &c, int64_t defaultHeads) {
  auto read = [&](StringRef inner, StringRef outer, int64_t fallback,
                  Range range) {
    if (c.has("linear_attn_config"))
      if (Config section = c.getSection("linear_attn_config");
          section.mentions(inner))
        return section.getSize(inner, range);
    return c.getSizeOr(outer, fallback, range);
  };
  int64_t heads = read("num_heads", "linear_num_heads", defaultHeads, {});
  int64_t size = read("head_dim", "linear_head_dim", 128, kStateRange);
  DeltaNet net = makeKda(heads, size,
                         read("short_conv_kernel_size",
                              "linear_conv_kernel_dim", 4, kFilterRange));
  net.gateRank = size;
  return net;
}

static Model readKimiLinear(const Config &c) {
  Attention attention = readLatentAttention(c, {0, 512, 128, 64});
  auto pattern = [&](int64_t index) {
    if (c.has("linear_attn_config")) {
      Config lists = c.getSection("linear_attn_config");
      auto isIn = [&](StringRef key) {
        return llvm::is_contained(lists.getIntegers(key), index + 1);
      };
      if (lists.has("full_attn_layers") && lists.has("kda_layers")) {
        if (!isIn("kda_layers") && !isIn("full_attn_layers"))
          lists.refuse("kda_layers", formatv("lacks layer {0}, and so does "
                                             "'full_attn_layers'",
                                             index + 1));
        return isIn("kda_layers") ? kLinear : kFull;
      }
    }
    return index > 0 && index % 4 == 0 ? kFull : kLinear;
  };
  BlockRule mixer = readLayerTypes(
      c, {{kFull, attention}, {kLinear, readKimiKda(c, 32)}}, pattern);
  return readDecoder(c, mixer, readKimiFeedForward(c, /*defaultDense=*/1));
}

/// transformers saves KDA's sizes under other names than it first reads.
static Model readBailingHybrid(const Config &c) {
  Attention attention = readLatentAttention(c, {0, 512, 128, 64});
  attention.outputGates = attention.heads;
  int64_t heads = c.getSize(c.pick("linear_num_heads", "num_attention_heads"));
  int64_t size =
      c.getSizeOr(c.pick("linear_head_dim", "head_dim"), 128, kStateRange);
  int64_t width =
      c.getSizeOr(c.pick("linear_conv_kernel_dim", "short_conv_kernel_size"), 4,
                  kFilterRange);
  BlockRule mixer = readLayerTypes(
      c, {{kFull, attention}, {kLinear, makeKda(heads, size, width)}},
      [&](int64_t index) {
        return endsPeriod(c, index, "layer_group_size", 6) ? kFull : kLinear;
      });
  return readDecoder(c, mixer, readKimiFeedForward(c, /*defaultDense=*/2));
}

/// Whether a layer takes the keys that an earlier one's indexer chose.
static bool sharesIndexer(const Config &c, int64_t index) {
  constexpr StringRef kPattern = "index_topk_pattern";
  StringRef key = c.has("indexer_types") ? "indexer_types" : kPattern;
  if (key == kPattern && c.isText(key)) {
    StringRef letter = c.getText(key).substr(index, 1);
    if (letter != "F" && letter != "S")
      c.refuse(key, "must have an F or an S for each layer");
    return letter == "S";
  }
  if (std::vector<StringRef> types = readForLayers(c, key); !types.empty())
    return types[index] == "shared";
  int64_t period = c.getSizeOr("index_topk_freq", 1, {.least = 0});
  if (period <= 1)
    return false;
  int64_t offset = c.getSizeOr("index_skip_topk_offset", 2, {.least = 0});
  return std::max<int64_t>(index - offset + 1, 0) % period != 0;
}

static Model readGlm5Next(const Config &c) {
  Attention attention =
      readLatentAttention(c, {1536, 512, 256, 0}, /*defaultOwnSize=*/256);
  if (attention.latent->queryRank == 0)
    c.getSize("q_lora_rank");
  Selection &selection = attention.selection.emplace(
      readSelection(c, "index_topk", "index_kpool", 16));
  selection.hasTail = c.getFlagOr("index_kpool_always_select_tail", true);
  selection.heads = c.getSizeOr("index_n_heads", 32);
  selection.headSize = c.getSizeOr("index_head_dim", 128);
  selection.isWeighted = true;

  BlockRule mixer = readLayerTypes(
      c, {{kIndexed, attention}, {kLinear, readKimiKda(c, 64)}},
      [](int64_t index) { return index % 4 == 3 ? kIndexed : kLinear; });
  BlockRule feedForward = readDenseThenSparse(
      c, /*denseLayers=*/3, readForLayers(c, "mlp_layer_types"),
      c.pick("num_local_experts", "n_routed_experts"), /*hasKimiNames=*/false);
  Model model = readDecoder(c, mixer, feedForward);

  StreamMixer streams{.streams = c.getSizeOr("hc_mult", 4, kStreamRange)};
  for (auto [index, layer] : llvm::enumerate(model.language.layers)) {
    layer.before = {streams, streams};
    auto *indexed = std::get_if<Attention>(&layer.mixer);
    if (indexed && sharesIndexer(c, int64_t(index)))
      indexed->selection->heads = 0;
  }
  return model;
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

namespace {
struct Family {
  StringRef modelType;
  Model (*readText)(const Config &);
  /// A family with a tower keeps the language model in `text_config`. Alone,
  /// that has the family's type with "_text" after it.
  Tower (*readTower)(const Config &, int64_t) = nullptr;
};
} // namespace

static constexpr Family kFamilies[] = {
    {"bailing_hybrid", readBailingHybrid},
    {"deepseek_v3", readDeepSeekV3},
    {"gemma3", readGemma3, readGemma3Tower},
    {"glm5_next", readGlm5Next, readGlm5Tower},
    {"gpt_oss", readGptOss},
    {"kimi_linear", readKimiLinear},
    {"lara_mini", readLaraMini},
    {"llama", readLlama},
    {"llama4", readLlama4, readLlama4Tower},
    {"ministral", readMistral},
    {"mistral", readMistral},
    {"mixtral", readMixtral},
    {"olmo_hybrid", readOlmoHybrid},
    {"qwen2", readQwen2},
    {"qwen3", readQwen3},
    {"qwen3_5", readQwen35, readQwen35Tower},
    {"qwen3_5_moe", readQwen35Moe, readQwen35Tower},
    {"qwen3_moe", readQwen3Moe},
    {"qwen3_next", readQwen3Next},
    {"qwen3_vl", readQwen3Vl, readQwen3VlTower},
    {"qwen3_vl_moe", readQwen3VlMoe, readQwen3VlTower},
    {"qwen4", readQwen4, readQwen35Tower},
    {"qwen4_exp", readQwen4Exp, readQwen35Tower},
    {"qwen4_moe", readQwen4Moe, readQwen35Tower},
};

static Model readText(const Family &family, const Config &text) {
  if (text.has("per_layer_config"))
    text.refuse("per_layer_config",
                "gives layers sizes of their own, which cannot be counted");
  Model model = family.readText(text);
  for (StringRef key :
       {"mtp_num_hidden_layers", "num_nextn_predict_layers", "num_mtp_layers"})
    if (text.has(key))
      model.statedMtpLayers = text.getSize(key, {0, kLayerRange.most});
  return model;
}

Model gdn::importer::readModel(const Config &config) {
  StringRef type = config.getText("model_type");
  std::vector<std::string> known;
  for (const Family &family : kFamilies) {
    known.push_back(family.modelType.str());
    if (family.readTower && type == family.modelType) {
      if (!config.mentions("text_config") && config.has("hidden_size"))
        config.refuse("text_config",
                      "is missing; a language model that stands alone has the "
                      "'model_type' \"" +
                          type + "_text\"");
      Model model = readText(family, config.getSection("text_config"));
      if (config.has("vision_config"))
        model.tower = family.readTower(config, model.language.hidden);
      return model;
    }
    if (family.readTower)
      known.push_back(known.back() + "_text");
    if (type == known.back())
      return readText(family, config);
  }
  config.refuse("model_type", formatv("is \"{0}\", which is not among the "
                                      "known model types: {1}",
                                      type, llvm::join(known, ", ")));
  return {};
}
