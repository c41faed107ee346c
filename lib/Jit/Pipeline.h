// What a cache miss runs: the passes, the plan builder and a back end.

#ifndef GDN_LIB_JIT_PIPELINE_H
#define GDN_LIB_JIT_PIPELINE_H

#include "Dump.h"
#include "Source.h"

namespace gdn {

/// Lowers `source` in place. A CPU needs no `nvrtcPath`.
llvm::Expected<CompiledProgram> runPipeline(Source &source,
                                            const CompilerOptions &options,
                                            const std::string &nvrtcPath,
                                            Dump &dump);

/// Those of the program's `gdn.extend_delta_rule`, from its schedule alone.
llvm::Expected<size_t> findSlotBytes(const Request &request);

} // namespace gdn

#endif // GDN_LIB_JIT_PIPELINE_H
