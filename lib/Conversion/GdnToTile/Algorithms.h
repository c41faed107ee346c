// The builders that turn each gdn op into kernels and launches.

#ifndef GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H
#define GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H

#include "Sequences.h"

namespace gdn::build {

void buildCausalConv1d(Host &host, const Sequences &sequences,
                       CausalConv1dOp op);
void buildChunkGatedDeltaRule(Host &host, const Sequences &sequences,
                              ChunkGatedDeltaRuleOp op);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_ALGORITHMS_H
