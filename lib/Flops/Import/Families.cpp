// The language models. A new family is one function and one row of kFamilies.
//
// The sizes that every published config of a family states must be there. Any
// other field falls back on the default of transformers 5.17.

#include "Families.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace gdn::importer;
using llvm::formatv;
using llvm::StringRef;

//===----------------------------------------------------------------------===//
// What families share
//===----------------------------------------------------------------------===//

static constexpr StringRef kFull = "full_attention";
static constexpr StringRef kSliding = "sliding_attention";
static constexpr StringRef kChunked = "chunked_attention";
static constexpr StringRef kLinear = "linear_attention";

/// The block of the layer with a given index.
using BlockRule = std::function<Block(int64_t)>;

static BlockRule always(Block block) {
  return [=](int64_t) { return block; };
}

static int64_t readDepth(const Config &c) {
  return c.getSize("num_hidden_layers", kLayerRange);
}

static Model readDecoder(const Config &c, const BlockRule &mixer,
                         const BlockRule &feedForward,
                         std::optional<int64_t> vocabulary = std::nullopt) {
  Model model;
  model.language.hidden = c.getSize("hidden_size");
  model.vocabulary = vocabulary ? c.getSizeOr("vocab_size", *vocabulary)
                                : c.getSize("vocab_size");
  for (int64_t index = 0, depth = readDepth(c); index < depth; ++index)
    model.language.layers.push_back({mixer(index), feedForward(index)});
  return model;
}

namespace {
/// For absent fields. Without one, `heads` is required, and the others follow
/// from it as they do when they are null.
struct HeadDefaults {
  std::optional<int64_t> heads, keyHeads, headSize;
};
} // namespace

static Attention readAttention(const Config &c, HeadDefaults defaults) {
  int64_t hidden = c.getSize("hidden_size");
  int64_t heads = defaults.heads
                      ? c.getSizeOr("num_attention_heads", *defaults.heads)
                      : c.getSize("num_attention_heads");
  int64_t keyHeads = c.getSizeOr("num_key_value_heads",
                                 defaults.keyHeads.value_or(heads), {}, heads);
  int64_t headSize =
      c.getSizeOr("head_dim", defaults.headSize.value_or(hidden / heads), {},
                  hidden / heads);
  c.requireMultiple("num_attention_heads", heads, "num_key_value_heads",
                    keyHeads);
  if (headSize == 0)
    c.requireMultiple("hidden_size", hidden, "num_attention_heads", heads);
  return {.heads = heads,
          .keyHeads = keyHeads,
          .headSize = headSize,
          .mask = {.bidirectional = !c.getFlagOr("is_causal", true)}};
}

/// Zero is no window. Without `is_causal`, transformers lets a window reach its
/// full size to either side, the query's own key aside.
static Attention withWindow(Attention attention, int64_t window) {
  attention.mask.window = window + (window && attention.mask.bidirectional);
  return attention;
}

static Mlp readMlp(const Config &c, StringRef key = "intermediate_size") {
  return {.width = c.getSize(key)};
}

static Moe readMoe(const Config &c, StringRef expertsKey, StringRef widthKey,
                   StringRef activeKey = "num_experts_per_tok") {
  int64_t experts = c.getSize(expertsKey);
  return {.experts = experts,
          .active = c.getSize(activeKey, {1, experts}),
          .width = c.getSize(widthKey)};
}

/// Follows `layer_types`, or `pattern` if there is none. `mixers` has the types
/// that this config can build.
static BlockRule
readLayerTypes(const Config &c, std::map<StringRef, Block> mixers,
               llvm::function_ref<StringRef(int64_t)> pattern) {
  int64_t depth = readDepth(c);
  std::vector<StringRef> types = c.getTexts("layer_types");
  if (c.has("layer_types") && std::ssize(types) != depth)
    c.refuse("layer_types",
             formatv("has {0} entries, but 'num_hidden_layers' is {1}",
                     types.size(), depth));
  std::vector<Block> blocks;
  for (int64_t index = 0; index < depth; ++index) {
    StringRef type = index < std::ssize(types) ? types[index] : pattern(index);
    auto mixer = mixers.find(llvm::StringSwitch<StringRef>(type)
                                 .Case("attention", kFull)
                                 .Cases({"conv", "mamba"}, kLinear)
                                 .Default(type));
    if (mixer == mixers.end()) {
      c.refuse(formatv("layer_types[{0}]", index),
               formatv("is \"{0}\", but this config describes only: {1}", type,
                       llvm::join(llvm::make_first_range(mixers), ", ")));
      mixer = mixers.begin();
    }
    blocks.push_back(mixer->second);
  }
  return [blocks = std::move(blocks)](int64_t index) { return blocks[index]; };
}

/// Full layers, and sliding ones if there is a window.
static std::map<StringRef, Block> fullOrSliding(Attention attention,
                                                int64_t window) {
  if (window == 0)
    return {{kFull, attention}};
  return {{kFull, attention}, {kSliding, withWindow(attention, window)}};
}

/// Whether a layer ends a period, whose length the field `key` gives.
static bool endsPeriod(const Config &c, int64_t index, StringRef key,
                       int64_t fallback) {
  return (index + 1) % c.getSizeOr(key, fallback) == 0;
}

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
  std::map<StringRef, Block> mixers =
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
static BlockRule readHybridLayers(const Config &c, int64_t defaultKeyHeads) {
  Attention attention =
      readAttention(c, {.keyHeads = defaultKeyHeads, .headSize = 256});
  attention.hasOutputGate = c.getFlagOr("attn_output_gate", true);
  if (!attention.hasOutputGate)
    c.addNote("'attn_output_gate' is false, so no output gate is counted; "
              "transformers would build one all the same");

  // The ranges are those of the ops.
  DeltaNet net{.keyHeads = c.getSizeOr("linear_num_key_heads", 16),
               .valueHeads = c.getSizeOr("linear_num_value_heads", 32),
               .keySize = c.getSizeOr("linear_key_head_dim", 128, {1, 256}),
               .valueSize = c.getSizeOr("linear_value_head_dim", 128, {1, 256}),
               .convWidth = c.getSizeOr("linear_conv_kernel_dim", 4, {2, 8})};
  c.requireMultiple("linear_num_value_heads", net.valueHeads,
                    "linear_num_key_heads", net.keyHeads);
  return readLayerTypes(
      c, {{kFull, attention}, {kLinear, net}}, [&](int64_t index) {
        return endsPeriod(c, index, "full_attention_interval", 4) ? kFull
                                                                  : kLinear;
      });
}

static Model readQwen3(const Config &c) {
  Attention attention = readAttention(c, {.keyHeads = 32, .headSize = 128});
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
    {"gemma3", readGemma3, readGemma3Tower},
    {"gpt_oss", readGptOss},
    {"llama", readLlama},
    {"llama4", readLlama4, readLlama4Tower},
    {"ministral", readMistral},
    {"mistral", readMistral},
    {"mixtral", readMixtral},
    {"qwen3", readQwen3},
    {"qwen3_5", readQwen35, readQwen35Tower},
    {"qwen3_5_moe", readQwen35Moe, readQwen35Tower},
    {"qwen3_moe", readQwen3Moe},
    {"qwen3_next", readQwen3Next},
    {"qwen3_vl", readQwen3Vl, readQwen3VlTower},
    {"qwen3_vl_moe", readQwen3VlMoe, readQwen3VlTower},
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
