// `gdn run`, and `gdn bench`, which is the same with more runs.

#include "CommandLine.h"
#include "Files.h"
#include "InputFiles.h"
#include "Invocation.h"
#include "ProgramText.h"
#include "Report.h"

#include "llvm/ADT/StringExtras.h"

using namespace gdn;
using namespace gdn::cli;

static constexpr const char *kUsage = R"(
         (--inputs IN.safetensors | --input NAME=X.npy ... |
          --random --seq-lens N,N,...)

Tensors are matched with the function's arguments and results by `tile.name`.
)";

namespace {
struct Options {
  std::string programPath;
  JitOptions jit;
  CompileOptions compile;
  uint64_t emulatorSeed = 0;

  std::string safetensorsPath;
  std::vector<std::string> bindings;
  bool cast = false;
  bool random = false;
  std::vector<int64_t> lengths;
  std::optional<uint64_t> seed;

  std::optional<std::string> outputPath;
  bool check = false;
  bool json = false;

  bool bench = false;
  /// Zero leaves it to `repeat`.
  uint64_t repeats = 0;
};
} // namespace

/// The value of an option that `store` takes from the text.
template <typename Function>
static po::value_semantic *valueOf(const char *name, Function store) {
  return po::value<std::string>()->value_name(name)->notifier(store);
}

static void declareOptions(CommandLine &line, Options &options, int &threads) {
  using Text = const std::string &;
  auto add = line.addOptions();
  add("device", po::value(&options.compile.device)->value_name("DEVICE"),
      "auto (default: a GPU if there is one), cpu, cuda[:N], or emu:TARGET for "
      "the PTX emulator, as in emu:sm_80");
  add("threads",
      valueOf("N",
              [&](Text text) {
                threads =
                    static_cast<int>(parseNumber("--threads", text, 1, 4096));
              }),
      "on a CPU (default: $GDN_NUM_THREADS, or all cores)");
  add("schedule", po::value(&options.compile.schedule)->value_name("NAME"),
      "a family of schedules, such as simd or mma");
  add("inputs",
      po::value(&options.safetensorsPath)->value_name("IN.safetensors"),
      "read the inputs from this file");
  add("input", po::value(&options.bindings)->value_name("NAME=X.npy"),
      "read one input from a .npy file; may be repeated");
  add("cast", po::bool_switch(&options.cast),
      "convert inputs to the program's types, as f32 to bf16");
  add("random", po::bool_switch(&options.random), "make up the inputs");
  add("seq-lens",
      valueOf("N,N,...",
              [&](Text text) {
                for (llvm::StringRef length : llvm::split(text, ','))
                  options.lengths.push_back(static_cast<int64_t>(
                      parseNumber("--seq-lens", length, 0, uint64_t(1) << 40)));
                if (options.lengths.empty() || text.ends_with(','))
                  failUsage("--seq-lens takes N,N,..., got '" + text + "'");
              }),
      "the lengths of the sequences, for --random");
  add("seed",
      valueOf("N",
              [&](Text text) { options.seed = parseNumber("--seed", text); }),
      "of the inputs, for --random (default: 0)");
  add("emulator-seed",
      valueOf("N",
              [&](Text text) {
                options.emulatorSeed = parseNumber("--emulator-seed", text);
              }),
      "shuffle the emulator's blocks and warps (default: 0, in order)");
  add("outputs",
      valueOf("OUT.safetensors", [&](Text text) { options.outputPath = text; }),
      "write the results; on any failure the file stays as it was");
  add("check", po::bool_switch(&options.check),
      "compare with the float64 reference, and exit 1 past the limits");
  add("json", po::bool_switch(&options.json), "print one JSON object");
  if (options.bench)
    add("repeats",
        valueOf("N",
                [&](Text text) {
                  options.repeats =
                      parseNumber("--repeats", text, 1, 1'000'000);
                }),
        "timed runs after the first (default: a second's worth, from 5 to "
        "1000)");
}

static void checkInputOptions(const Options &options) {
  bool fromFiles =
      !options.safetensorsPath.empty() || !options.bindings.empty();
  if (fromFiles && options.random)
    failUsage("--random cannot be combined with --inputs or --input");
  if (!fromFiles && !options.random)
    failUsage("no inputs: give --inputs IN.safetensors, --input NAME=X.npy or "
              "--random --seq-lens N,N,...");
  if (!options.random && (!options.lengths.empty() || options.seed))
    failUsage("--seq-lens and --seed go with --random");
}

/// Returns nothing after --help.
static std::optional<Options> parseOptions(Arguments arguments, bool bench) {
  Options options{.bench = bench};
  int threads = 0;
  CommandLine line(std::string("Usage: gdn ") + (bench ? "bench" : "run") +
                   " FILE.mlir [options]" + kUsage);
  declareOptions(line, options, threads);
  if (!line.parse(arguments))
    return std::nullopt;
  if (line.getOperands().empty())
    failUsage("no program: name a FILE.mlir");
  if (line.getOperands().size() > 1)
    failUsage("one program at a time, but '" + line.getOperands()[1] +
              "' follows '" + line.getOperands()[0] + "'");
  checkInputOptions(options);
  options.programPath = line.getOperands().front();
  options.jit = line.getJitOptions();
  options.jit.threads = threads;
  return options;
}

static std::vector<double> repeat(Invocation &invocation,
                                  const Options &options) {
  constexpr size_t kLeast = 5, kMost = 1000;
  constexpr double kMilliseconds = 1000;
  size_t least = options.repeats ? options.repeats : kLeast;
  size_t most = options.repeats ? options.repeats : kMost;
  std::vector<double> times;
  double total = 0;
  while (times.size() < least || (times.size() < most && total < kMilliseconds))
    total += times.emplace_back(
        invocation.run({.emulatorSeed = options.emulatorSeed}));
  return times;
}

static bool reportFailures(const Program &program,
                           llvm::ArrayRef<reference::Comparison> comparisons) {
  bool failed = false;
  for (auto [spec, comparison] :
       llvm::zip_equal(program.getResults(), comparisons)) {
    if (comparison.passes())
      continue;
    llvm::errs() << "gdn: '" << spec.name << "' differs from the reference: "
                 << formatComparison(comparison) << "\n";
    failed = true;
  }
  return failed;
}

static void writeResults(const OutputFile &file, const Program &program,
                         std::vector<HostTensor> results) {
  std::vector<NamedTensor> named;
  for (auto [spec, result] : llvm::zip_equal(program.getResults(), results))
    named.push_back({spec.name, std::move(result)});
  file.write(
      [&](llvm::raw_ostream &os) { return writeSafetensors(named, os); });
}

static ExitCode execute(Options options) {
  ProgramText source = ProgramText::read(options.programPath);
  InputFiles files(options.safetensorsPath, options.bindings);
  std::optional<OutputFile> output;
  if (options.outputPath) {
    std::vector<std::string> inputPaths = files.getPaths();
    inputPaths.push_back(options.programPath);
    output.emplace(*options.outputPath, inputPaths);
  }

  Jit jit(options.jit);
  options.compile.fileName = source.getName();
  Program program = jit.compile(source.getText(), options.compile);
  if (options.check && !source.hasReference())
    throw Error(ErrorKind::InvalidArgument,
                "--check: there is no reference for " + source.getName() +
                    ", which is written in the tile dialect; only gdn ops "
                    "have one");
  std::vector<HostTensor> inputs =
      options.random
          ? source.makeRandomInputs(options.lengths, options.seed.value_or(0))
          : std::move(files).take(program.getInputs(), options.cast);
  Invocation invocation(program, inputs);

  Report report(options.json);
  report.addProgram(program, jit.getOptions().threads);
  report.addSizes(program, invocation.getSizes());
  EmulatorCounters counters;
  report.addRun(invocation.run(
      {.emulatorSeed = options.emulatorSeed, .emulatorCounters = &counters}));
  if (options.bench)
    report.addRepeats(repeat(invocation, options));
  if (program.getDevice().starts_with("emu:"))
    report.addCounters(counters);

  std::vector<HostTensor> results = invocation.download();
  bool failed = false;
  if (options.check) {
    std::vector<reference::Comparison> comparisons =
        source.check(inputs, results);
    report.addCheck(program, comparisons);
    failed = reportFailures(program, comparisons);
  }
  if (output && !failed) {
    writeResults(*output, program, std::move(results));
    report.addOutputs(options.outputPath.value_or(""));
  }
  report.finish();
  return failed ? kFailure : kSuccess;
}

ExitCode cli::runCommand(Arguments arguments) {
  std::optional<Options> options = parseOptions(arguments, /*bench=*/false);
  return options ? execute(std::move(*options)) : kSuccess;
}

ExitCode cli::benchCommand(Arguments arguments) {
  std::optional<Options> options = parseOptions(arguments, /*bench=*/true);
  return options ? execute(std::move(*options)) : kSuccess;
}
