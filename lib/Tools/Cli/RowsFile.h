// Rows of lengths and images, from a file or from the command line.

#ifndef GDN_LIB_TOOLS_CLI_ROWSFILE_H
#define GDN_LIB_TOOLS_CLI_ROWSFILE_H

#include "gdn/Flops.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace gdn::cli {

/// Adds the items of `text` to `row`: lengths, and images as HxW. Commas,
/// semicolons, spaces and the brackets of a list all separate them.
llvm::Error parseItems(llvm::StringRef text, TokenRow &row);

struct RowsFile {
  /// One row a line; docs/flops.md has the format.
  static llvm::Expected<RowsFile> parse(llvm::StringRef text);

  std::vector<TokenRow> rows;
  /// Which lines and columns were passed over.
  std::vector<std::string> notes;
};

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_ROWSFILE_H
