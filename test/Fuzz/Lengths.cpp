#include "Fuzzer.h"

#include "Tools/Cli/RowsFile.h"

#include "gdn/Files/Text.h"

using namespace gdn;

llvm::Error fuzz(llvm::StringRef bytes) {
  llvm::Expected<std::string> text = decodeText(bytes, kLengthsText);
  if (!text)
    return text.takeError();
  llvm::Expected<std::vector<TokenRow>> rows = cli::parseRows(*text, {});
  if (!rows) {
    llvm::consumeError(rows.takeError());
    rows = cli::parseRows(*text, {"n"});
  }
  if (!rows)
    return rows.takeError();
  for (const TokenRow &row : *rows) {
    require(!row.lengths.empty() && std::ranges::min(row.lengths) >= 0,
            "each row has lengths, and none is negative");
    for (ImageSize image : row.images)
      require(image.height > 0 && image.width > 0, "an image has pixels");
  }
  return llvm::Error::success();
}
