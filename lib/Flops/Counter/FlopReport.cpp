// A report as JSON and as a table.

#include "gdn/Flops.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <cmath>

using namespace gdn;
using llvm::formatv;
using llvm::StringRef;
namespace json = llvm::json;

//===----------------------------------------------------------------------===//
// JSON
//===----------------------------------------------------------------------===//

/// A label or a GPU's name need not be UTF-8.
static std::string toJsonText(StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

/// A json::Value would round what lies beyond 2^64.
static void writeExact(json::OStream &out, StringRef key,
                       const FlopNumber &number) {
  out.attributeBegin(toJsonText(key));
  out.rawValue(number.digits);
  out.attributeEnd();
}

std::string FlopReport::toJson() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  json::OStream out(os, /*IndentSize=*/2);
  auto writeParts = [&](StringRef key, const std::vector<FlopPart> &parts,
                        FlopNumber FlopPart::*count) {
    out.attributeObject(key, [&] {
      for (const FlopPart &part : parts)
        writeExact(out, part.name, part.*count);
    });
  };
  std::vector<FlopPart> withTotal = categories;
  withTotal.push_back(total);

  out.object([&] {
    writeParts("forward", withTotal, &FlopPart::forward);
    writeParts("breakdown", breakdown, &FlopPart::forward);
    writeParts("training", withTotal, &FlopPart::training);
    writeParts("training_breakdown", breakdown, &FlopPart::training);
    out.attribute("convention", convention);
    out.attribute("rows", rows);
    out.attribute("documents", documents);
    out.attribute("tokens", tokens);
    out.attribute("images", images);
    out.attribute("image_tokens", imageTokens);
    out.attribute("batch", step.batch);
    writeExact(out, "training_total", trainingTotal);
    if (tflopsPerGpu) {
      out.attribute("tflops_per_gpu", *tflopsPerGpu);
      out.attribute("mfu", mfu);
    }
    if (step.peakTflops > 0)
      out.attribute("peak_tflops", step.peakTflops);
    out.attribute("notes", notes);
    out.attribute("warnings", warnings);
  });
  return text + "\n";
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

namespace {
/// The largest of FLOP, kFLOP, MFLOP... in which a count is at least 1.
struct Unit {
  explicit Unit(double count) {
    for (char prefix : StringRef("kMGTPEZY")) {
      if (count < size * 1000)
        break;
      size *= 1000;
      name = prefix + std::string("FLOP");
    }
  }

  double size = 1;
  std::string name = "FLOP";
};
} // namespace

/// "1 row", "1,280 tokens".
static std::string countOf(int64_t count, StringRef noun) {
  return formatv("{0:N} {1}{2}", count, noun, count == 1 ? "" : "s");
}

static void printParts(llvm::raw_ostream &os, const FlopReport &report) {
  size_t width = 0;
  for (const FlopPart &part : report.breakdown)
    width = std::max(width, StringRef(part.name).split('/').second.size() + 2);
  for (const FlopPart &part : report.categories)
    width = std::max(width, part.name.size());

  const FlopPart &total = report.total;
  Unit unit(total.forward.value);
  os << llvm::left_justify(unit.name, width)
     << "     Forward   Share    Training   Share\n";
  auto printLine = [&](StringRef name, const FlopPart &part) {
    os << llvm::left_justify(name, width);
    for (auto count : {&FlopPart::forward, &FlopPart::training})
      os << llvm::format(" %11.3f%7.1f%%", (part.*count).value / unit.size,
                         100 * (part.*count).value /
                             std::max((total.*count).value, 1.0));
    os << "\n";
  };
  for (const FlopPart &category : report.categories) {
    if (category.forward.value == 0)
      continue;
    printLine(category.name, category);
    FlopPart other = category;
    for (const FlopPart &part : report.breakdown) {
      auto [first, rest] = StringRef(part.name).split('/');
      if (first != category.name)
        continue;
      printLine("  " + rest.str(), part);
      other.forward.value -= part.forward.value;
      other.training.value -= part.training.value;
    }
    // So that the indented lines add up. Less than this is the doubles' error.
    double share = other.forward.value / category.forward.value;
    if (share > 1e-12 && share < 1)
      printLine("  other", other);
  }
  printLine(total.name, total);
}

std::string FlopReport::toTable() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << countOf(rows, "row") << ", " << countOf(documents, "document") << ", "
     << countOf(tokens, "token");
  if (images > 0)
    os << formatv(", {0:N} of them from {1}", imageTokens,
                  countOf(images, "image"));
  if (convention != "exact")
    os << ", by the " << convention << " convention";
  os << "\n\n";
  printParts(os, *this);

  auto printLine = [&](StringRef label, const std::string &value) {
    os << formatv("{0,-12} {1}\n", label, value);
  };
  Unit unit(trainingTotal.value);
  os << "\n";
  printLine("forward",
            total.forward.digits + " FLOPs for " + countOf(rows, "row"));
  printLine("training",
            formatv("{0} FLOPs ({1:f3} {2}) for a batch of {3}",
                    trainingTotal.digits, trainingTotal.value / unit.size,
                    unit.name, countOf(step.batch, "row")));
  if (tflopsPerGpu)
    printLine("TFLOP/s/GPU",
              formatv("{0:f2} at {1} s a step on {2}", *tflopsPerGpu,
                      llvm::format("%g", step.seconds),
                      countOf(step.gpus, "GPU")));
  if (mfu)
    printLine("MFU", formatv("{0:f1}% of {1} TFLOP/s{2}", 100 * *mfu,
                             llvm::format("%g", step.peakTflops),
                             step.gpu.empty() ? "" : " (" + step.gpu + ")"));
  return text;
}
