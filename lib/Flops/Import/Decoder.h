// What the language models of several families read alike.

#ifndef GDN_LIB_FLOPS_IMPORT_DECODER_H
#define GDN_LIB_FLOPS_IMPORT_DECODER_H

#include "Families.h"

#include <map>

namespace gdn::importer {

inline constexpr llvm::StringRef kFull = "full_attention";
inline constexpr llvm::StringRef kSliding = "sliding_attention";
inline constexpr llvm::StringRef kChunked = "chunked_attention";
inline constexpr llvm::StringRef kIndexed = "indexed_attention";
inline constexpr llvm::StringRef kLinear = "linear_attention";

/// Those of the ops.
inline constexpr Range kStateRange = {1, 256}, kFilterRange = {2, 8};
/// For a factor of a size, so that no product overflows.
inline constexpr Range kStreamRange = {1, 1024};

/// The block of the layer with a given index.
using BlockRule = std::function<Block(int64_t)>;
/// The blocks that a config can build, by their names in its lists.
using BlockTypes = std::map<llvm::StringRef, Block>;

inline BlockRule always(Block block) {
  return [=](int64_t) { return block; };
}

int64_t readDepth(const Config &c);
Model readDecoder(const Config &c, const BlockRule &mixer,
                  const BlockRule &feedForward,
                  std::optional<int64_t> vocabulary = std::nullopt);

/// The list `key`, which is empty or has an entry for each layer.
std::vector<llvm::StringRef> readForLayers(const Config &c,
                                           llvm::StringRef key);
/// Follows `layer_types`, or `pattern` if there is none.
BlockRule readLayerTypes(const Config &c, BlockTypes mixers,
                         llvm::function_ref<llvm::StringRef(int64_t)> pattern);
/// Whether a layer ends a period, whose length the field `key` gives.
bool endsPeriod(const Config &c, int64_t index, llvm::StringRef key,
                int64_t fallback);

/// For absent fields. Without one, `heads` is required, and the others follow
/// from it as they do when they are null.
struct HeadDefaults {
  std::optional<int64_t> heads, keyHeads, headSize;
};

Attention readAttention(const Config &c, HeadDefaults defaults);
/// Zero is no window.
Attention withWindow(Attention attention, int64_t window);
/// Full layers, and sliding ones if there is a window.
BlockTypes fullOrSliding(Attention attention, int64_t window);
Attention readLatentAttention(const Config &c, Latent defaults,
                              int64_t defaultOwnSize = 128);

/// With `defaultsFollow`, they follow from other fields, and null means them.
DeltaNet readDeltaNet(const Config &c, DeltaNet defaults,
                      bool defaultsFollow = false);

Mlp readMlp(const Config &c, llvm::StringRef key = "intermediate_size");
Moe readMoe(const Config &c, llvm::StringRef expertsKey,
            llvm::StringRef widthKey,
            llvm::StringRef activeKey = "num_experts_per_tok");

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_DECODER_H
