// Counts rows, and groups the analysis's parts into a report.

#include "AnalyzedModel.h"
#include "Gpus.h"

#include "gdn/Flops/Analysis/Rows.h"
#include "gdn/Runtime/Failure.h"

#include "llvm/ADT/DenseMap.h"

#include <cmath>

using namespace gdn;
using flops::Count;
using llvm::formatv;
using llvm::StringRef;

class FlopCounter::Impl : public AnalyzedModel {};

template <typename... Arguments>
[[noreturn]] static void refuse(const char *format, Arguments &&...arguments) {
  throw Error(ErrorKind::InvalidArgument,
              formatv(format, std::forward<Arguments>(arguments)...));
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

namespace {
/// Notes the first few sizes of image that the tower sees at another size.
class ResizeNotes {
public:
  void add(flops::Image image, const flops::ImageLayout &layout) {
    flops::Image fitted = flops::fit(image, layout);
    if (fitted == image || llvm::is_contained(named, image))
      return;
    if (named.size() == kMostNamed) {
      hasOthers = true;
      return;
    }
    named.push_back(image);
    notes.push_back(formatv("the image {0}x{1} is counted as {2}x{3}: {4}",
                            image.height, image.width, fitted.height,
                            fitted.width, explain(layout)));
  }

  void appendTo(std::vector<std::string> &all) const {
    llvm::append_range(all, notes);
    if (hasOthers)
      all.push_back("images of further sizes are fitted in the same way");
  }

private:
  static std::string explain(const flops::ImageLayout &layout) {
    if (layout.side)
      return "this model resizes every image to that";
    if (layout.tile)
      return formatv("sides are padded to whole tiles of {0}", layout.tile);
    return formatv("sides are rounded to multiples of {0} (patch {1} x merge "
                   "{2})",
                   layout.patch * layout.merge, layout.patch, layout.merge);
  }

  static constexpr size_t kMostNamed = 4;
  std::vector<flops::Image> named;
  std::vector<std::string> notes;
  bool hasOthers = false;
};
} // namespace

static bool isSameRow(const TokenRow &a, const TokenRow &b) {
  return a.lengths == b.lengths &&
         llvm::equal(a.images, b.images, [](ImageSize x, ImageSize y) {
           return x.height == y.height && x.width == y.width;
         });
}

/// How often each row occurs, at its first place, and zero at its others. An
/// epoch of single documents has far fewer distinct rows than rows. Rows whose
/// hashes collide just stay apart.
static std::vector<int64_t> countRepeats(const std::vector<TokenRow> &rows) {
  std::vector<int64_t> repeats(rows.size());
  llvm::DenseMap<llvm::hash_code, size_t> firstPlaces;
  for (auto [place, row] : llvm::enumerate(rows)) {
    llvm::hash_code hash = llvm::hash_combine_range(row.lengths);
    for (ImageSize image : row.images)
      hash = llvm::hash_combine(hash, image.height, image.width);
    size_t first = firstPlaces.try_emplace(hash, place).first->second;
    ++repeats[isSameRow(rows[first], row) ? first : place];
  }
  return repeats;
}

/// Adds `times` of `row` to the counter, and to what `report` says of the rows.
static llvm::Error addRow(const AnalyzedModel &model, const TokenRow &row,
                          int64_t times, flops::RowCounter &counter,
                          FlopReport &report) {
  if (!row.images.empty() && !model.whyNoImages.empty())
    return llvm::createStringError("images cannot be counted: " +
                                   model.whyNoImages);
  for (int64_t length : row.lengths) {
    int64_t tokens = 0;
    if (llvm::MulOverflow(std::max<int64_t>(length, 0), times, tokens) ||
        llvm::AddOverflow(report.tokens, tokens, report.tokens))
      return llvm::createStringError("the lengths add up to 2^63 or more");
  }
  report.rows += times;
  report.documents += times * std::ssize(row.lengths);
  report.images += times * std::ssize(row.images);

  llvm::SmallVector<flops::Image> images;
  for (ImageSize image : row.images)
    images.push_back({image.height, image.width});
  return counter.add({row.lengths, images}, times);
}

static std::vector<flops::Part<Count>>
countRows(const AnalyzedModel &model, const std::vector<TokenRow> &rows,
          FlopReport &report) {
  if (rows.empty())
    refuse("there is no row to count");
  flops::RowCounter counter(model.formulas);
  ResizeNotes resized;
  std::vector<int64_t> repeats = countRepeats(rows);
  for (auto [place, row, times] : llvm::enumerate(rows, repeats)) {
    if (times == 0)
      continue;
    if (llvm::Error error = addRow(model, row, times, counter, report))
      refuse("{0}{1}",
             rows.size() > 1 ? formatv("row {0}: ", place + 1).str() : "",
             toString(std::move(error)));
    for (ImageSize image : row.images)
      resized.add({image.height, image.width}, *model.formulas.imageLayout);
  }
  report.imageTokens = counter.getImageTokens();
  resized.appendTo(report.notes);
  return counter.getParts();
}

//===----------------------------------------------------------------------===//
// Parts
//===----------------------------------------------------------------------===//

static FlopNumber toNumber(const Count &count) {
  return {flops::toString(count), flops::toDouble(count)};
}

namespace {
struct Sum {
  void add(const flops::Part<Count> &part) {
    forward += part.forward;
    training += part.training;
  }
  FlopPart toPart(std::string name) const {
    return {std::move(name), toNumber(forward), toNumber(training)};
  }

  Count forward{0}, training{0};
};

struct Category {
  StringRef name;
  flops::Kind kind;
  bool isVision;
};
} // namespace

/// A kind of op with no category for towers is counted with the text's.
static constexpr Category kCategories[] = {
    {"linear", flops::Kind::Linear, false},
    {"attention_core", flops::Kind::Attention, false},
    {"conv1d", flops::Kind::Conv1d, false},
    {"gdn_core", flops::Kind::DeltaRule, false},
    {"vision_linear", flops::Kind::Linear, true},
    {"vision_attention_core", flops::Kind::Attention, true},
};

/// The category of a part, and the rest of its label.
static std::pair<StringRef, StringRef> classify(flops::Kind kind,
                                                StringRef label) {
  auto [first, rest] = label.split('/');
  for (const Category &category : llvm::reverse(kCategories))
    if (category.kind == kind && (!category.isVision || first == "vision"))
      return {category.name, category.isVision ? rest : label};
  llvm_unreachable("every kind has a category");
}

/// Returns the training FLOPs of all rows.
static Count groupParts(llvm::ArrayRef<flops::Part<Count>> parts,
                        FlopReport &report) {
  Sum total;
  std::map<StringRef, Sum> categories;
  std::map<StringRef, std::map<StringRef, Sum>> breakdown;
  for (const flops::Part<Count> &part : parts) {
    auto [category, label] = classify(part.kind, part.label);
    total.add(part);
    categories[category].add(part);
    if (!label.empty() && part.forward != 0)
      breakdown[category][label].add(part);
  }
  for (const Category &category : kCategories) {
    std::string name = category.name.str();
    report.categories.push_back(categories[category.name].toPart(name));
    for (const auto &[label, sum] : breakdown[category.name])
      report.breakdown.push_back(sum.toPart(name + "/" + label.str()));
  }
  report.total = total.toPart("total");
  return total.training;
}

//===----------------------------------------------------------------------===//
// The step
//===----------------------------------------------------------------------===//

/// Checks `step`, and looks up its GPU.
static TrainingStep complete(TrainingStep step) {
  if (step.batch < 0)
    refuse("the batch cannot be negative, got {0}", step.batch);
  if (step.gpus < 1)
    refuse("a step needs at least one GPU, got {0}", step.gpus);
  if (!std::isfinite(step.seconds) || step.seconds < 0)
    refuse("the step time must be a positive number, got {0}", step.seconds);
  if (!std::isfinite(step.peakTflops) || step.peakTflops < 0)
    refuse("the peak must be a positive number, got {0}", step.peakTflops);
  if (step.peakTflops == 0 && !step.gpu.empty()) {
    GpuPeak peak = valueOrThrow(findGpuPeak(step.gpu));
    step.gpu = peak.name;
    step.peakTflops = peak.tflops;
  }
  return step;
}

static void addStep(const Count &training, FlopReport &report) {
  TrainingStep &step = report.step;
  if (step.batch == 0)
    step.batch = report.rows;
  if (report.rows > 1 && step.batch != report.rows)
    report.notes.push_back(
        formatv("a step is counted as {0} times the mean of the {1} rows",
                step.batch, report.rows));
  // Rounded to the nearest, which changes nothing for one row or for all.
  report.trainingTotal =
      toNumber((training * step.batch + report.rows / 2) / report.rows);
  if (step.seconds == 0) {
    if (step.peakTflops > 0 || step.gpus > 1)
      report.notes.push_back("TFLOP/s and MFU need a step time too");
    return;
  }

  double rate =
      report.trainingTotal.value / 1e12 / step.seconds / double(step.gpus);
  report.tflopsPerGpu = rate;
  if (step.peakTflops > 0)
    report.mfu = rate / step.peakTflops;
  if (!std::isfinite(rate) || !std::isfinite(report.mfu.value_or(0)))
    refuse("the step time or the peak is too small to divide by");
  if (report.mfu > 1)
    report.warnings.push_back(formatv(
        "an MFU of {0:f1}% is above 100%, which no GPU can reach: {1:f2} "
        "TFLOP/s against a peak of {2}. Check that the lengths are the real "
        "ones and not the configured maximum, and check the batch, the step "
        "time and the GPUs",
        100 * *report.mfu, rate, llvm::format("%g", step.peakTflops)));
}

//===----------------------------------------------------------------------===//
// FlopCounter
//===----------------------------------------------------------------------===//

FlopCounter::FlopCounter(std::shared_ptr<const Impl> impl)
    : impl(std::move(impl)) {}

FlopCounter FlopCounter::fromConfig(std::string_view json,
                                    const FlopOptions &options) {
  return FlopCounter(std::make_shared<Impl>(
      Impl{valueOrThrow(AnalyzedModel::fromConfig(json, options))}));
}

FlopCounter FlopCounter::fromIR(std::string_view ir,
                                const FlopOptions &options) {
  return FlopCounter(std::make_shared<Impl>(
      Impl{valueOrThrow(AnalyzedModel::fromIR(ir, options))}));
}

std::string FlopCounter::getIR() const { return impl->ir; }

FlopReport FlopCounter::count(const std::vector<TokenRow> &rows,
                              const TrainingStep &step) const {
  FlopReport report;
  report.step = complete(step);
  report.notes = impl->notes;
  report.convention =
      impl->convention == flops::Convention::Exact ? "exact" : "megatron";
  addStep(groupParts(countRows(*impl, rows, report), report), report);
  return report;
}
