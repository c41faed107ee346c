#include "Decoder.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;
using llvm::StringRef;

namespace gdn::importer {

int64_t readDepth(const Config &c) {
  return c.getSize("num_hidden_layers", kLayerRange);
}

Model readDecoder(const Config &c, const BlockRule &mixer,
                  const BlockRule &feedForward,
                  std::optional<int64_t> vocabulary) {
  Model model;
  model.language.hidden = c.getSize("hidden_size");
  model.vocabulary = vocabulary ? c.getSizeOr("vocab_size", *vocabulary)
                                : c.getSize("vocab_size");
  for (int64_t index = 0, depth = readDepth(c); index < depth; ++index)
    model.language.layers.push_back({mixer(index), feedForward(index)});
  return model;
}

std::vector<StringRef> readForLayers(const Config &c, StringRef key) {
  std::vector<StringRef> entries = c.getTexts(key);
  int64_t depth = readDepth(c);
  if (c.has(key) && std::ssize(entries) != depth) {
    c.refuse(key, formatv("has {0} entries, but 'num_hidden_layers' is {1}",
                          entries.size(), depth));
    return {};
  }
  return entries;
}

BlockRule readLayerTypes(const Config &c, BlockTypes mixers,
                         llvm::function_ref<StringRef(int64_t)> pattern) {
  std::vector<StringRef> types = readForLayers(c, "layer_types");
  // A model with an indexer has it in every layer of attention.
  StringRef full = mixers.contains(kIndexed) ? kIndexed : kFull;
  std::vector<Block> blocks;
  for (int64_t index = 0, depth = readDepth(c); index < depth; ++index) {
    StringRef type = types.empty() ? pattern(index) : types[index];
    auto mixer = mixers.find(
        llvm::StringSwitch<StringRef>(type)
            .Cases({"attention", "full_attention"}, full)
            .Cases({"deepseek_sparse_attention", "qwen_sparse_attention"},
                   kIndexed)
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

bool endsPeriod(const Config &c, int64_t index, StringRef key,
                int64_t fallback) {
  return (index + 1) % c.getSizeOr(key, fallback) == 0;
}

Attention readAttention(const Config &c, HeadDefaults defaults) {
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

/// Without `is_causal`, transformers lets a window reach its
/// full size to either side, the query's own key aside.
Attention withWindow(Attention attention, int64_t window) {
  attention.mask.window = window + (window && attention.mask.bidirectional);
  return attention;
}

BlockTypes fullOrSliding(Attention attention, int64_t window) {
  if (window == 0)
    return {{kFull, attention}};
  return {{kFull, attention}, {kSliding, withWindow(attention, window)}};
}

Attention readLatentAttention(const Config &c, Latent defaults,
                              int64_t defaultOwnSize) {
  Latent latent{
      .queryRank = c.getSizeOr("q_lora_rank", defaults.queryRank, {}, 0),
      .keyRank = c.getSizeOr("kv_lora_rank", defaults.keyRank),
      .valueSize = c.getSizeOr("v_head_dim", defaults.valueSize),
      .sharedSize =
          c.getSizeOr("qk_rope_head_dim", defaults.sharedSize, {.least = 0})};
  int64_t heads = c.getSize("num_attention_heads");
  return {.heads = heads,
          .keyHeads = heads,
          .headSize = c.getSizeOr("qk_nope_head_dim", defaultOwnSize) +
                      latent.sharedSize,
          .mask = {.bidirectional = !c.getFlagOr("is_causal", true)},
          .latent = latent};
}

DeltaNet readDeltaNet(const Config &c, DeltaNet defaults, bool defaultsFollow) {
  auto read = [&](StringRef key, int64_t fallback, Range range = {}) {
    // A default that the ops cannot hold is none.
    if (fallback < range.least || fallback > range.most)
      return c.getSize(key, range);
    return c.getSizeOr(key, fallback, range,
                       defaultsFollow ? std::optional(fallback) : std::nullopt);
  };
  DeltaNet net{
      .keyHeads = read("linear_num_key_heads", defaults.keyHeads),
      .valueHeads = read("linear_num_value_heads", defaults.valueHeads),
      .keySize = read("linear_key_head_dim", defaults.keySize, kStateRange),
      .valueSize =
          read("linear_value_head_dim", defaults.valueSize, kStateRange),
      .convWidth = c.getSizeOr("linear_conv_kernel_dim", 4, kFilterRange)};
  c.requireMultiple("linear_num_value_heads", net.valueHeads,
                    "linear_num_key_heads", net.keyHeads);
  return net;
}

Mlp readMlp(const Config &c, StringRef key) {
  return {.width = c.getSize(key)};
}

Moe readMoe(const Config &c, StringRef expertsKey, StringRef widthKey,
            StringRef activeKey) {
  int64_t experts = c.getSize(expertsKey);
  return {.experts = experts,
          .active = c.getSize(activeKey, {1, experts}),
          .width = c.getSize(widthKey)};
}

} // namespace gdn::importer
