// Reads the config of each family as transformers does.

#ifndef GDN_LIB_FLOPS_IMPORT_FAMILIES_H
#define GDN_LIB_FLOPS_IMPORT_FAMILIES_H

#include "Config.h"
#include "Model.h"

namespace gdn::importer {

/// Far above any model, and few enough for a call each.
inline constexpr Range kLayerRange = {1, 4096};

/// The result means nothing if the config's findings hold a fault.
Model readModel(const Config &config);

// The vision towers. `config` is the whole model's, and `textHidden` the width
// of the language model's stream.

Tower readQwen3VlTower(const Config &config, int64_t textHidden);
Tower readQwen35Tower(const Config &config, int64_t textHidden);
Tower readGlm5Tower(const Config &config, int64_t textHidden);
Tower readGemma3Tower(const Config &config, int64_t textHidden);
Tower readLlama4Tower(const Config &config, int64_t textHidden);

} // namespace gdn::importer

#endif // GDN_LIB_FLOPS_IMPORT_FAMILIES_H
