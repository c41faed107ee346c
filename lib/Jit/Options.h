// The one place where the Jit reads its environment variables.

#ifndef GDN_LIB_JIT_OPTIONS_H
#define GDN_LIB_JIT_OPTIONS_H

#include "gdn/Runtime/Failure.h"

namespace gdn {

/// Fills in what the caller left open. It touches no file.
llvm::Expected<JitOptions> resolveOptions(JitOptions options);

} // namespace gdn

#endif // GDN_LIB_JIT_OPTIONS_H
