// The vision towers, with what joins each to its language model.

#include "Families.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace gdn::importer;
using llvm::formatv;
using llvm::StringRef;

/// For sides and channels, so that no product of them can overflow.
static constexpr Range kSmall = {1, 1024};
static constexpr int64_t kMaxImageSide = 1 << 16;

/// A vision transformer's layers, whose attention is bidirectional.
static Stack readEncoder(const Config &c, StringRef depthKey,
                         StringRef headsKey, bool isGated = false) {
  int64_t hidden = c.getSize("hidden_size"), heads = c.getSize(headsKey);
  c.requireMultiple("hidden_size", hidden, headsKey, heads);
  Attention attention{.heads = heads,
                      .keyHeads = heads,
                      .headSize = hidden / heads,
                      .mask = {.bidirectional = true}};
  Mlp mlp{.width = c.getSize("intermediate_size"), .isGated = isGated};
  return {hidden, std::vector<Layer>(c.getSize(depthKey, kLayerRange),
                                     {attention, mlp})};
}

/// A tower that takes images of any size whole. Its merger has only its output.
static Tower readWholeTower(const Config &c, int64_t textHidden,
                            int64_t defaultPatch, bool isGated) {
  int64_t patch = c.getSizeOr("patch_size", defaultPatch, kSmall);
  int64_t merge = c.getSizeOr("spatial_merge_size", 2, kSmall);
  // A still image is repeated to fill the frames of a patch.
  int64_t frames = c.getSizeOr("temporal_patch_size", 2, kSmall);

  Tower tower;
  tower.layout = {.patch = patch, .merge = merge};
  tower.patchValues =
      c.getSizeOr("in_channels", 3, kSmall) * frames * patch * patch;
  tower.stack = readEncoder(
      c, "depth", c.pick("num_attention_heads", "num_heads"), isGated);
  tower.mergerWidths = {c.getSize("out_hidden_size")};
  if (tower.mergerWidths.back() != textHidden)
    c.addNote("'vision_config.out_hidden_size' is not the language model's "
              "'hidden_size', so this model could not run on an image");
  return tower;
}

Tower gdn::importer::readQwen35Tower(const Config &config, int64_t textHidden) {
  Tower tower = readWholeTower(config.getSection("vision_config"), textHidden,
                               /*defaultPatch=*/16, /*isGated=*/false);
  int64_t merge = tower.layout.merge;
  tower.mergerWidths = {tower.stack.hidden * merge * merge,
                        tower.mergerWidths.back()};
  return tower;
}

Tower gdn::importer::readGlm5Tower(const Config &config, int64_t textHidden) {
  Config c = config.getSection("vision_config");
  Tower tower =
      readWholeTower(c, textHidden, /*defaultPatch=*/14, /*isGated=*/true);
  int64_t width = tower.mergerWidths.back();
  tower.mergerWidths = {width, width};
  tower.mergerMlp = {c.getSizeOr("projection_intermediate_size", 10240)};
  return tower;
}

Tower gdn::importer::readQwen3VlTower(const Config &config,
                                      int64_t textHidden) {
  Tower tower = readQwen35Tower(config, textHidden);
  Config c = config.getSection("vision_config");
  constexpr StringRef kTaps = "deepstack_visual_indexes";
  tower.tappedLayers = c.getIntegers(kTaps);
  if (!c.mentions(kTaps)) {
    tower.tappedLayers = {8, 16, 24};
    c.noteDefault(kTaps, "[8, 16, 24]");
  }
  return tower;
}

/// A tower on tiles of one size, and the patches along a tile's side.
static std::pair<Tower, int64_t>
readTiledTower(const Config &c, int64_t defaultSide, int64_t defaultPatch) {
  int64_t patch = c.getSizeOr("patch_size", defaultPatch, kSmall);
  int64_t side = c.getSizeOr("image_size", defaultSide, {patch, kMaxImageSide});
  int64_t patches = std::max<int64_t>(side / patch, 1);

  Tower tower;
  tower.layout.patch = patch;
  tower.patchesPerTile = patches * patches;
  tower.patchValues = c.getSizeOr("num_channels", 3, kSmall) * patch * patch;
  tower.stack = readEncoder(c, "num_hidden_layers", "num_attention_heads");
  return {std::move(tower), patches};
}

Tower gdn::importer::readGemma3Tower(const Config &config, int64_t textHidden) {
  Config c = config.getSection("vision_config");
  auto [tower, patches] = readTiledTower(c, 224, 16);
  tower.layout.side = patches * tower.layout.patch;
  // Gemma 3 ignores the head's result, but transformers computes it.
  tower.hasPoolingHead = c.getFlagOr("vision_use_head", true);

  int64_t tokens = config.getSizeOr("mm_tokens_per_image", 256);
  int64_t merge = patches / std::llround(std::sqrt(tokens));
  if (tokens * merge * merge != tower.patchesPerTile)
    tower.flaw = formatv("{0}x{0} patches cannot be pooled evenly to the {1} "
                         "tokens of 'mm_tokens_per_image'",
                         patches, tokens);
  tower.layout.merge = merge;
  tower.averagesPatches = true;
  tower.mergerWidths = {textHidden};
  tower.isBidirectionalInText = true;
  return tower;
}

Tower gdn::importer::readLlama4Tower(const Config &config, int64_t textHidden) {
  Config c = config.getSection("vision_config");
  auto [tower, patches] = readTiledTower(c, 448, 14);
  tower.layout.tile = patches * tower.layout.patch;
  tower.hasClassToken = true;

  // The pixel shuffle concatenates `merge` x `merge` patches.
  double ratio = c.getRealOr("pixel_shuffle_ratio", 0.5);
  int64_t merge = ratio > 1e-3 && ratio <= 1 ? std::llround(1 / ratio) : 0;
  if (std::abs(double(merge) * ratio - 1) > 1e-9 || patches % merge != 0) {
    tower.flaw = formatv("'vision_config.pixel_shuffle_ratio' is not 1/n for "
                         "an n that divides the {0} patches of a side",
                         patches);
    return tower;
  }
  tower.layout.merge = merge;

  // transformers sizes both ends of each matrix by separate fields.
  int64_t inner = c.getSizeOr("projector_input_dim", 4096);
  int64_t shuffled = tower.stack.hidden * merge * merge;
  if (c.getSize("intermediate_size") != shuffled)
    tower.flaw = formatv("'vision_config.intermediate_size' is not {0}, the "
                         "width after the pixel shuffle",
                         shuffled);
  if (c.getSizeOr("projector_output_dim", 4096) != inner ||
      c.getSizeOr("vision_output_dim", 7680) != inner)
    tower.flaw = "'projector_input_dim', 'projector_output_dim' and "
                 "'vision_output_dim' in 'vision_config' are not all equal";
  tower.mergerWidths = {inner, inner, textHidden};
  return tower;
}
