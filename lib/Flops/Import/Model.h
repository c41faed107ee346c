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

struct Attention {
  int64_t heads = 0, keyHeads = 0, headSize = 0;
  /// A second projection of the queries' size scales the output.
  bool hasOutputGate = false;
  Mask mask;

  bool operator==(const Attention &) const = default;
};

/// A causal convolution and the gated delta rule, between projections.
struct DeltaNet {
  int64_t keyHeads = 0, valueHeads = 0, keySize = 0, valueSize = 0;
  int64_t convWidth = 0;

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

/// Half a layer, which adds its result to the residual stream.
using Block = std::variant<Attention, DeltaNet, Mlp, Moe>;

struct Layer {
  Block mixer, feedForward;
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
