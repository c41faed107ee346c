// The check of `gdn doctor` that `extend` gives the chunked form's bits.

#ifndef GDN_LIB_TOOLS_CLI_EXTENDCHECK_H
#define GDN_LIB_TOOLS_CLI_EXTENDCHECK_H

#include "gdn/Jit.h"

namespace gdn::cli {

/// Feeds one sequence to `extend` in pieces, each with drafts of NaN that the
/// next takes back. Returns how many outputs differ from those of `rule`, which
/// takes a batch and no states.
int64_t countExtendDifferences(const ChunkGatedDeltaRule &rule, const Jit &jit,
                               const CompileOptions &options);

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_EXTENDCHECK_H
