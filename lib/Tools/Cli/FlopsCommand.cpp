// `gdn flops`: reads the files, and prints what gdn/Flops.h reports.

#include "Files.h"
#include "RowsFile.h"

#include "gdn/Tools/Commands.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace gdn;
using namespace gdn::cli;
using llvm::StringRef;

static FlopCounter loadModel(const FlopsRequest &request) {
  llvm::SmallString<128> path(request.modelPath);
  if (llvm::sys::fs::is_directory(path))
    llvm::sys::path::append(path, "config.json");
  FlopOptions options = request.options;
  options.fileName = path == "-" ? "<stdin>" : path.str();
  bool isIr = path.str().ends_with_insensitive(".mlir");
  std::string text = readText(path.str().str(), isIr ? kIrText : kConfigText);
  // No IR starts with a brace.
  bool isConfig = path.str().ends_with_insensitive(".json") ||
                  StringRef(text).ltrim().starts_with('{');
  return isConfig ? FlopCounter::fromConfig(text, options)
                  : FlopCounter::fromIR(text, options);
}

/// The items of an option, which must all be of one kind.
template <typename Item>
static std::vector<Item> parseOption(StringRef option, StringRef form,
                                     StringRef text,
                                     std::vector<Item> TokenRow::*items) {
  TokenRow row;
  if (llvm::Error error = parseItems(text, row))
    blame(option, std::move(error));
  if ((row.*items).size() != row.lengths.size() + row.images.size())
    blame(option,
          llvm::createStringError("expected " + form + ", got '" + text + "'"));
  return row.*items;
}

static std::vector<TokenRow> readRows(const FlopsRequest &request) {
  std::vector<TokenRow> rows;
  if (request.lengthsPath.empty()) {
    rows = {{parseOption("--seq-lens", "N,N,...", request.lengths,
                         &TokenRow::lengths)}};
    if (rows[0].lengths.empty())
      blame("--seq-lens", llvm::createStringError("it holds no length"));
  } else {
    rows = valueOrBlame(request.lengthsPath,
                        parseRows(readText(request.lengthsPath, kLengthsText),
                                  request.columns));
  }
  std::vector<ImageSize> images =
      parseOption("--images", "HxW,HxW,...", request.images, &TokenRow::images);
  for (TokenRow &row : rows)
    llvm::append_range(row.images, images);
  return rows;
}

void cli::countFlops(const FlopsRequest &request) {
  FlopCounter counter = loadModel(request);
  if (request.emitIR) {
    llvm::outs() << counter.getIR();
    return;
  }
  FlopReport report = counter.count(readRows(request), request.step);

  llvm::outs() << (request.json ? report.toJson() : report.toTable());
  llvm::outs().flush();
  for (const std::string &note : report.notes)
    llvm::errs() << "gdn: note: " << note << "\n";
  for (const std::string &warning : report.warnings)
    llvm::errs() << "gdn: warning: " << warning << "\n";
}
