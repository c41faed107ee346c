// What a model is made of. A family reads its config into this, and the emitter
// turns it into IR, so neither knows of the other.

#ifndef GDN_LIB_FLOPS_IMPORT_MODEL_H
#define GDN_LIB_FLOPS_IMPORT_MODEL_H

#include "gdn/Flops/Analysis.h"

#include <variant>

namespace gdn::importer {

/// As `gdn.attention` defines it. Zero means no window, or no chunks.
struct Mask {
  bool bidirectional = false;
  int64_t window = 0, chunk = 0;

  bool operator==(const Mask &) const = default;
};

/// DeepSeek's attention, whose projections pass through a few features.
struct Latent {
  /// Zero if the queries are projected directly.
  int64_t queryRank = 0;
  int64_t keyRank = 0, valueSize = 0;
  /// The features of a key that all heads share, and that bypass `keyRank`.
  int64_t sharedSize = 0;

  bool operator==(const Latent &) const = default;
};

/// Sparse attention. An indexer scores the complete groups of `group` keys up
/// to a query, which then sees `budget` keys of the best ones.
struct Selection {
  int64_t budget = 0, group = 0;
  /// A query also sees the keys after the last complete group.
  bool hasTail = true;
  /// Of the indexer. Zero if the layer takes an earlier one's choice.
  int64_t heads = 0, headSize = 0;
  /// Projections weigh the keys of a group, and the heads' scores.
  bool isWeighted = false;

  bool operator==(const Selection &) const = default;
};

struct Attention {
  int64_t heads = 0, keyHeads = 0, headSize = 0;
  /// The outputs of a projection that scales the result. Zero means none.
  int64_t outputGates = 0;
  Mask mask;
  std::optional<Latent> latent;
  std::optional<Selection> selection;

  bool operator==(const Attention &) const = default;
};

/// A causal convolution and the gated delta rule, between projections.
struct DeltaNet {
  int64_t keyHeads = 0, valueHeads = 0, keySize = 0, valueSize = 0;
  int64_t convWidth = 0;
  /// Each key channel has its own decay, as in Kimi Delta Attention.
  bool hasChannelGates = false;
  /// The features that the projections of both gates pass through, or zero.
  int64_t gateRank = 0;

  bool operator==(const DeltaNet &) const = default;
};

struct Mlp {
  int64_t width = 0;
  /// Three matrices, as in SwiGLU, and otherwise two.
  bool isGated = true;

  bool operator==(const Mlp &) const = default;
};

/// A router, and gated MLPs of which each token passes `active`.
struct Moe {
  int64_t experts = 0, active = 0, width = 0;
  /// Of the expert that all tokens pass. Zero means none.
  int64_t sharedWidth = 0;
  bool hasSharedGate = false;

  bool operator==(const Moe &) const = default;
};

/// Hyper-connections: how a block reads and writes several residual streams.
struct StreamMixer {
  int64_t streams = 0;
  /// Of Qwen4's gate on each feature. With zero, a matrix for each token mixes
  /// whole streams, as in GLM.
  int64_t rank = 0;
  bool writes = true;

  bool operator==(const StreamMixer &) const = default;
};

/// Qwen4's embeddings of n-grams, which are gated into the streams.
struct NGrams {
  int64_t features = 0, streams = 0, convWidth = 0;

  bool operator==(const NGrams &) const = default;
};

/// A part of a layer, which adds its result to the residual stream.
using Block = std::variant<Attention, DeltaNet, Mlp, Moe, StreamMixer, NGrams>;

struct Layer {
  Block mixer, feedForward;
  /// Further blocks, which come before and after those.
  std::vector<Block> before, after;
};

/// A stack of layers on a residual stream of `hidden` features.
struct Stack {
  int64_t hidden = 0;
  std::vector<Layer> layers;
};

/// Patches are embedded and pass the stack. Then each square of them is reduced
/// to one token, which the merger projects into the row.
struct Tower {
  flops::ImageLayout layout;
  /// Zero if the tower takes images of any size whole.
  int64_t patchesPerTile = 0;
  int64_t patchValues = 0;
  /// Each tile has one, which is dropped after the stack.
  bool hasClassToken = false;
  Stack stack;
  /// SigLIP's: one query attends to all patches, and passes an MLP.
  bool hasPoolingHead = false;

  /// Patches are averaged into a token, and otherwise concatenated.
  bool averagesPatches = false;
  /// The outputs of the merger's matrices, in order.
  std::vector<int64_t> mergerWidths;
  /// It follows those matrices.
  std::optional<Mlp> mergerMlp;
  /// The layers whose output passes a merger too, as in DeepStack.
  std::vector<int64_t> tappedLayers;
  /// The tokens of one image see each other in the language model.
  bool isBidirectionalInText = false;

  /// Why its fields contradict each other, if they do. transformers' defaults
  /// make such towers, and the language model works all the same.
  std::string flaw;
};

struct Model {
  Stack language;
  int64_t vocabulary = 0;
  /// The outputs of a head that takes the place of the language model's. Zero
  /// means that there is no head at all.
  std::optional<int64_t> labels;
  std::optional<Tower> tower;
  /// The multi-token prediction layers that the config speaks of.
  int64_t statedMtpLayers = 0;
};

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_MODEL_H
