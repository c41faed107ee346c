// The chunked form's kernels, for any op that has its operands.

#ifndef GDN_CONVERSION_GDNTOTILE_DELTARULE_CHUNKGATEDDELTARULE_H
#define GDN_CONVERSION_GDNTOTILE_DELTARULE_CHUNKGATEDDELTARULE_H

#include "DeltaRule/Schedule/Walks.h"

namespace gdn::build {

/// `finalState` may be absent.
void walkChunks(const DeltaRuleInputs &inputs, Memory output,
                Memory finalState);

} // namespace gdn::build

#endif // GDN_CONVERSION_GDNTOTILE_DELTARULE_CHUNKGATEDDELTARULE_H
