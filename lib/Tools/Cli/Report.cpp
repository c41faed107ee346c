#include "Report.h"

#include "Invocation.h"

#include "gdn/Tools/Commands.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace gdn;
using namespace gdn::cli;
using llvm::formatv;
namespace json = llvm::json;

void cli::printLine(llvm::StringRef label, const llvm::Twine &text) {
  llvm::outs() << formatv("{0,-10} {1}\n", label, text);
  llvm::outs().flush();
}

void cli::printJson(const json::Value &value) {
  llvm::outs() << formatv("{0:2}\n", value);
}

void cli::finishOutput() {
  llvm::outs().flush();
  std::error_code error = llvm::outs().error();
  // LLVM aborts at exit on a stream whose error nobody has cleared.
  llvm::outs().clear_error();
  llvm::errs().clear_error();
  if (error)
    throw Error(ErrorKind::Io, "cannot write to stdout: " + error.message());
}

std::string cli::toJsonText(llvm::StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

std::string cli::formatBytes(uint64_t bytes) {
  if (bytes < 1024)
    return formatv("{0} bytes", bytes);
  int power = std::min(3, static_cast<int>(llvm::Log2_64(bytes)) / 10);
  return formatv("{0:f1} {1}iB",
                 std::ldexp(static_cast<double>(bytes), -10 * power),
                 "KMG"[power - 1]);
}

static const char *getCacheWord(const CompileInfo &info) {
  return info.isCacheHit() ? "hit" : "miss";
}

std::string cli::formatCompile(const CompileInfo &info) {
  return formatv("{0:f1} ms (cache {1})", info.milliseconds,
                 getCacheWord(info));
}

std::string cli::formatComparison(const reference::Comparison &comparison) {
  if (comparison.strayWrites > 0)
    return formatv("{0} values changed in states that no sequence owns",
                   comparison.strayWrites);
  if (comparison.notFiniteActual + comparison.notFiniteExpected > 0)
    return formatv("{0} values are NaN or infinite ({1} in the reference)",
                   comparison.notFiniteActual, comparison.notFiniteExpected);
  return formatv("error {0:e1} (limit {1})", comparison.error,
                 llvm::format("%g", comparison.limit));
}

void Report::print(llvm::StringRef label, const llvm::Twine &text) const {
  if (!asJson)
    printLine(label, text);
}

void Report::addProgram(const Program &program, int threads) {
  std::string device = program.getDevice();
  CompileInfo info = program.getCompileInfo();
  object["program"] = toJsonText(program.getName());
  object["device"] = device;
  object["cache"] = getCacheWord(info);
  object["compile_ms"] = info.milliseconds;
  if (device.starts_with("cpu")) {
    object["threads"] = threads;
    device += formatv(", {0} thread{1}", threads, threads == 1 ? "" : "s");
  }
  print("program", program.getName());
  print("device", device);
  print("compile", formatCompile(info));
}

void Report::addSizes(const Program &program, const Sizes &sizes) {
  json::Object results;
  for (auto [spec, shape] :
       llvm::zip_equal(program.getResults(), sizes.resultShapes)) {
    results[toJsonText(spec.name)] = json::Object{
        {"dtype", getName(spec.dtype)}, {"shape", json::Array(shape)}};
    print("result",
          spec.name + ": " + describeShape(shape) + " " + getName(spec.dtype));
  }
  object["results"] = std::move(results);
  object["workspace_bytes"] = sizes.workspaceBytes;
  std::string text = formatv("{0} bytes", sizes.workspaceBytes);
  if (std::string rounded = formatBytes(sizes.workspaceBytes); rounded != text)
    text += " (" + rounded + ")";
  print("workspace", text);
}

void Report::addRun(double milliseconds) {
  object["run_ms"] = typicalMilliseconds = milliseconds;
  print("run", formatv("{0:f3} ms", milliseconds));
}

void Report::addRepeats(std::vector<double> milliseconds) {
  llvm::sort(milliseconds);
  size_t count = milliseconds.size();
  double median = (milliseconds[(count - 1) / 2] + milliseconds[count / 2]) / 2;
  object["repeats"] = count;
  object["median_ms"] = typicalMilliseconds = median;
  object["min_ms"] = milliseconds.front();
  object["max_ms"] = milliseconds.back();
  print("median",
        formatv("{0:f3} ms ({1} more runs, from {2:f3} to {3:f3} ms)", median,
                count, milliseconds.front(), milliseconds.back()));
}

/// Three digits, and never an exponent.
static std::string formatRate(double rate) {
  int decimals =
      rate > 0 ? 2 - static_cast<int>(std::floor(std::log10(rate))) : 0;
  return formatv("{0}", llvm::format("%.*f", std::max(decimals, 0), rate));
}

void Report::addCost(const RunCost &cost) {
  json::Object unknown;
  auto addCount = [&](const char *key, const Quantity &count) {
    object[key] = count.value;
    if (!count.value)
      unknown[key] = toJsonText(count.whyUnknown);
  };
  addCount("model_flops", cost.modelFlops);
  addCount("executed_flops", cost.executedFlops);
  addCount("tensor_core_flops", cost.tensorCoreFlops);
  addCount("least_bytes", cost.leastBytes);
  object["unknown"] = std::move(unknown);

  // `unit` is how many a millisecond make a rate of 1.
  auto addRate = [&](const char *label, const Quantity &count, const char *noun,
                     const char *key, double unit, const char *symbol) {
    object[key] = nullptr;
    if (!count.value)
      return print(label, noun + (" unknown, because " + count.whyUnknown));
    std::string text = formatv("{0:N} {1}", *count.value, noun);
    if (typicalMilliseconds > 0) {
      double rate =
          static_cast<double>(*count.value) / typicalMilliseconds / unit;
      object[key] = rate;
      text = formatv("{0} {1} ({2})", formatRate(rate), symbol, text);
    }
    print(label, text);
  };
  addRate("model", cost.modelFlops, "FLOPs", "tflops", 1e9, "TFLOP/s");
  addRate("executed", cost.executedFlops, "FLOPs in matrix products",
          "executed_tflops", 1e9, "TFLOP/s");
  addRate("memory", cost.leastBytes, "bytes at least", "gb_per_s", 1e6, "GB/s");
}

/// Keyed by the bytes of one access.
static json::Object getWidths(llvm::ArrayRef<uint64_t> counts) {
  json::Object widths;
  for (auto [power, count] : llvm::enumerate(counts))
    if (count != 0)
      widths[std::to_string(1 << power)] = count;
  return widths;
}

static std::string formatTraffic(uint64_t bytes,
                                 llvm::ArrayRef<uint64_t> counts) {
  uint64_t wide = counts[4] * 16 + counts[5] * 32;
  if (bytes == 0)
    return formatBytes(bytes);
  return formatv("{0} ({1}% in accesses of 16 bytes)", formatBytes(bytes),
                 std::min<uint64_t>(100, wide * 100 / bytes));
}

void Report::addCounters(const EmulatorCounters &counters) {
  object["emulator"] = json::Object{
      {"launches", counters.launches},
      {"global_bytes_read", counters.globalBytesRead},
      {"global_bytes_written", counters.globalBytesWritten},
      {"global_reads_by_width", getWidths(counters.globalReadsByWidth)},
      {"global_writes_by_width", getWidths(counters.globalWritesByWidth)},
      {"tensor_core_flops", counters.tensorCoreFlops},
      {"bank_conflicts", counters.bankConflicts},
      {"barriers", counters.barriers},
      {"warp_instructions", counters.warpInstructions}};
  print(
      "emulator",
      formatv("{0} launches, {1:N} warp instructions, {2:N} tensor-core FLOPs",
              counters.launches, counters.warpInstructions,
              counters.tensorCoreFlops));
  print("", formatv("{0:N} barriers, {1:N} bank conflicts", counters.barriers,
                    counters.bankConflicts));
  print("", "read " + formatTraffic(counters.globalBytesRead,
                                    counters.globalReadsByWidth));
  print("", "wrote " + formatTraffic(counters.globalBytesWritten,
                                     counters.globalWritesByWidth));
}

void Report::addCheck(const Program &program,
                      llvm::ArrayRef<reference::Comparison> comparisons) {
  json::Object results;
  bool passed = true;
  for (auto [spec, comparison] :
       llvm::zip_equal(getOutputs(program), comparisons)) {
    passed &= comparison.passes();
    results[toJsonText(spec.name)] =
        json::Object{{"error", std::isfinite(comparison.error)
                                   ? json::Value(comparison.error)
                                   : json::Value(nullptr)},
                     {"limit", comparison.limit},
                     {"passed", comparison.passes()}};
    print("check", spec.name + ": " + formatComparison(comparison) +
                       (comparison.passes() ? ", ok" : ", FAILED"));
  }
  object["check"] =
      json::Object{{"passed", passed}, {"results", std::move(results)}};
}

void Report::addOutputs(llvm::StringRef path) { print("outputs", path); }

void Report::finish() {
  if (asJson)
    printJson(std::move(object));
}
