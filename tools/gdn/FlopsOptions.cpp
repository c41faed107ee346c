// The options of `gdn flops`. docs/flops.md describes them.

#include "CommandLine.h"

#include "gdn/Tools/Commands.h"

using namespace gdn;
using namespace gdn::cli;

static constexpr const char *kHelp =
    R"(Usage: gdn flops config.json|FOLDER|FILE.mlir [options]
         (--seq-lens N,N,... | --seq-lens-file FILE | --emit-ir)

Counts a model's FLOPs exactly, on the lengths and images that it really sees.
With a step time it gives TFLOP/s per GPU and MFU:

  gdn flops config.json --seq-lens 1280 --images 864x1152 \
      --batch 32 --step-time 3.8133 --gpus 8 --gpu H20
)";

static void declareOptions(CommandLine &line, FlopsRequest &request) {
  using Text = const std::string &;
  auto whole = [](const char *option, int64_t &place, uint64_t least) {
    return parsed("N", [=, &place](Text text) {
      place = static_cast<int64_t>(parseNumber(option, text, least, INT64_MAX));
    });
  };
  auto positive = [](const char *option, const char *name, double &place) {
    return parsed(
        name, [=, &place](Text text) { place = parsePositive(option, text); });
  };
  auto names = [](const char *form, Words &place) {
    return parsed<Words>(form, [&place](const Words &lists) {
      for (const std::string &list : lists)
        for (const std::string &name : splitList(list))
          place.push_back(name);
    });
  };

  auto add = line.addOptions();
  add("seq-lens", stored("N,N,...", request.lengths),
      "the documents packed into one row, in tokens, the images' included");
  add("seq-lens-file", stored("FILE", request.lengthsPath),
      "many rows, one a line, each with its lengths and any HxW images");
  add("seq-lens-column", names("NAME,...", request.columns),
      "the columns of that file to read, if its header leaves a doubt");
  add("images", stored("HxW,...", request.images),
      "the images of each row, in pixels after resizing");
  add("bidirectional", po::bool_switch(&request.options.bidirectional),
      "let all attention see its whole document");
  add("mtp", whole("--mtp", request.options.mtpLayers, 0),
      "multi-token prediction layers to count (default: 0)");
  add("freeze", names("PART,...", request.options.frozen),
      "what is not trained: vision, merger, language, mtp, or a longer prefix "
      "of the weights' names in the IR");
  add("convention", stored("NAME", request.options.convention),
      "exact (default), or megatron or maxtext to compare with their logs");
  add("batch", whole("--batch", request.step.batch, 1),
      "rows in a step, on all GPUs together (default: the rows given)");
  add("step-time", positive("--step-time", "SECONDS", request.step.seconds),
      "gives TFLOP/s per GPU");
  add("gpus", whole("--gpus", request.step.gpus, 1), "default: 1");
  add("gpu", stored("NAME", request.step.gpu),
      "such as A100, H100 or B200; gives MFU");
  add("peak-tflops",
      positive("--peak-tflops", "TFLOP/S", request.step.peakTflops),
      "the peak of one GPU, in place of a known name");
  add("emit-ir", po::bool_switch(&request.emitIR),
      "print the model's IR instead of counting it");
  add("json", po::bool_switch(&request.json), "print one JSON object");
}

bool cli::flopsCommand(const Words &arguments) {
  FlopsRequest request;
  CommandLine line(kHelp);
  declareOptions(line, request);
  if (!line.parse(arguments))
    return true;

  request.modelPath =
      line.getOnlyOperand("model", "a config.json, its folder or a FILE.mlir");
  if (!request.lengths.empty() && !request.lengthsPath.empty())
    throw po::error("--seq-lens cannot be combined with --seq-lens-file");
  if (request.lengths.empty() && request.lengthsPath.empty() && !request.emitIR)
    throw po::error("no lengths: give --seq-lens N,N,... or --seq-lens-file "
                    "FILE");
  if (!request.columns.empty() && request.lengthsPath.empty())
    throw po::error("--seq-lens-column needs --seq-lens-file");
  if (request.modelPath == "-" && request.lengthsPath == "-")
    throw po::error("stdin can give the model or the lengths, but not both");
  countFlops(request);
  return true;
}
