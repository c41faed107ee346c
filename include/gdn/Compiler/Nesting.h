// A guard for MLIR's parser, which recurses without a limit.

#ifndef GDN_COMPILER_NESTING_H
#define GDN_COMPILER_NESTING_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace gdn {

/// Refuses IR text whose brackets nest far deeper than any program's.
llvm::Error checkNesting(llvm::StringRef text, llvm::StringRef fileName);

} // namespace gdn

#endif // GDN_COMPILER_NESTING_H
