// Rows of lengths and images, from a file or from the command line.

#ifndef GDN_LIB_TOOLS_CLI_ROWSFILE_H
#define GDN_LIB_TOOLS_CLI_ROWSFILE_H

#include "gdn/Flops.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace gdn::cli {

/// Adds the items of `text` to `row`: lengths, and images as HxW. Commas,
/// semicolons and spaces all separate them, and brackets may enclose them.
llvm::Error parseItems(llvm::StringRef text, TokenRow &row);

/// One row a line; docs/flops.md has the format. `columns` names those to read,
/// or is empty to leave that to the header.
llvm::Expected<std::vector<TokenRow>>
parseRows(llvm::StringRef text, llvm::ArrayRef<std::string> columns);

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_ROWSFILE_H
