// `gdn run`, and `gdn bench`, which is the same with more runs.

#include "Files.h"
#include "InputFiles.h"
#include "Invocation.h"
#include "ProgramText.h"
#include "Report.h"

#include "gdn/Tools/Commands.h"

using namespace gdn;
using namespace gdn::cli;

static std::vector<double> repeat(Invocation &invocation,
                                  const RunRequest &request) {
  constexpr size_t kLeast = 5, kMost = 1000;
  constexpr double kMilliseconds = 1000;
  size_t least = request.repeats ? request.repeats : kLeast;
  size_t most = request.repeats ? request.repeats : kMost;
  std::vector<double> times;
  double total = 0;
  while (times.size() < least || (times.size() < most && total < kMilliseconds))
    total += times.emplace_back(
        invocation.run({.emulatorSeed = request.emulatorSeed}));
  return times;
}

static bool reportFailures(const Program &program,
                           llvm::ArrayRef<reference::Comparison> comparisons) {
  bool failed = false;
  for (auto [spec, comparison] :
       llvm::zip_equal(getOutputs(program), comparisons)) {
    if (comparison.passes())
      continue;
    llvm::errs() << "gdn: '" << spec.name << "' differs from the reference: "
                 << formatComparison(comparison) << "\n";
    failed = true;
  }
  return failed;
}

static void writeResults(const OutputFile &file, const std::string &path,
                         const Program &program,
                         std::vector<HostTensor> results) {
  std::vector<NamedTensor> named;
  for (auto [spec, result] : llvm::zip_equal(getOutputs(program), results))
    named.push_back({spec.name, std::move(result)});
  if (llvm::Error error = file.write(
          [&](llvm::raw_ostream &os) { return writeSafetensors(named, os); }))
    throw Error(ErrorKind::Io,
                "cannot write " + path + ": " + toString(std::move(error)));
}

bool cli::run(const RunRequest &request) {
  ProgramText source = ProgramText::read(request.programPath);
  InputFiles files(request.safetensorsPath, request.npyPaths);
  std::optional<OutputFile> output;
  if (request.outputPath) {
    std::vector<std::string> inputPaths = files.getPaths();
    inputPaths.push_back(request.programPath);
    output = prepareOutput(*request.outputPath, inputPaths);
  }

  Jit jit(request.jit);
  CompileOptions compile = request.compile;
  compile.fileName = source.getName();
  Program program = jit.compile(source.getText(), compile);
  if (request.check && !source.hasReference())
    throw Error(ErrorKind::InvalidArgument,
                "--check: there is no reference for " + source.getName() +
                    ", which is written in the tile dialect; only gdn ops "
                    "have one");
  std::vector<HostTensor> inputs =
      request.random
          ? source.makeRandomInputs(program, request.lengths, request.seed)
          : std::move(files).load(program.getInputs(), request.cast);
  Invocation invocation(program, inputs);

  Report report(request.json);
  report.addProgram(program, jit.getOptions().threads);
  report.addSizes(program, invocation.getSizes());
  EmulatorCounters counters;
  report.addRun(invocation.run(
      {.emulatorSeed = request.emulatorSeed, .emulatorCounters = &counters}));
  // Now, since each further run changes the pools again.
  std::vector<HostTensor> results = invocation.download();
  if (request.bench)
    report.addRepeats(repeat(invocation, request));
  report.addCost(invocation.getCost());
  if (program.getDevice().starts_with("emu:"))
    report.addCounters(counters);

  bool failed = false;
  if (request.check) {
    std::vector<reference::Comparison> comparisons =
        source.check(inputs, results);
    report.addCheck(program, comparisons);
    failed = reportFailures(program, comparisons);
  }
  if (output && !failed) {
    writeResults(*output, *request.outputPath, program, std::move(results));
    report.addOutputs(*request.outputPath);
  }
  report.finish();
  return !failed;
}
