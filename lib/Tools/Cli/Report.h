// What `gdn run` and `gdn bench` print.

#ifndef GDN_LIB_TOOLS_CLI_REPORT_H
#define GDN_LIB_TOOLS_CLI_REPORT_H

#include "gdn/Jit.h"
#include "gdn/Reference/Reference.h"

#include "llvm/Support/JSON.h"

namespace gdn::cli {

/// As text, each fact goes out as soon as it is known. As JSON, they make one
/// object at the end.
class Report {
public:
  explicit Report(bool asJson) : asJson(asJson) {}

  /// `threads` matters only on a CPU.
  void addProgram(const Program &program, int threads);
  void addSizes(const Program &program, const Sizes &sizes);
  void addRun(double milliseconds);
  void addRepeats(std::vector<double> milliseconds);
  /// The rates are those of the repeats' median, or else of the run.
  void addCost(const RunCost &cost);
  void addCounters(const EmulatorCounters &counters);
  void addCheck(const Program &program,
                llvm::ArrayRef<reference::Comparison> comparisons);
  void addOutputs(llvm::StringRef path);
  void finish();

private:
  void print(llvm::StringRef label, const llvm::Twine &text) const;

  bool asJson;
  double typicalMilliseconds = 0;
  llvm::json::Object object;
};

/// One labelled line on stdout, at once.
void printLine(llvm::StringRef label, const llvm::Twine &text);
void printJson(const llvm::json::Value &value);
/// JSON holds only UTF-8, and a path or a name need not be.
std::string toJsonText(llvm::StringRef text);

/// "512 bytes", "1.5 MiB".
std::string formatBytes(uint64_t bytes);
/// "812.0 ms (cache miss)".
std::string formatCompile(const CompileInfo &info);
/// "error 2.1e-03 (limit 0.01)", or how many values are plainly wrong.
std::string formatComparison(const reference::Comparison &comparison);

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_REPORT_H
