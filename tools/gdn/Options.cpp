// The options of each command. docs/cli.md describes them.

#include "CommandLine.h"

#include "gdn/Tools/Commands.h"

#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>

using namespace gdn;
using namespace gdn::cli;

//===----------------------------------------------------------------------===//
// gdn run, gdn bench
//===----------------------------------------------------------------------===//

static constexpr const char *kRunHelp = R"( FILE.mlir [options]
         (--inputs IN.safetensors | --input NAME=X.npy ... |
          --random --seq-lens N,N,...)

Tensors are matched with the function's arguments and results by `tile.name`.
)";

static std::vector<int64_t> parseLengths(const std::string &text) {
  constexpr uint64_t kLongest = uint64_t(1) << 40;
  Words words;
  boost::split(words, text, [](char c) { return c == ','; });
  std::vector<int64_t> lengths;
  for (const std::string &word : words)
    lengths.push_back(static_cast<int64_t>(
        parseNumber("--seq-lens", boost::trim_copy(word), 0, kLongest)));
  return lengths;
}

static std::map<std::string, std::string> parseBindings(const Words &bindings) {
  std::map<std::string, std::string> paths;
  for (const std::string &binding : bindings) {
    size_t split = binding.find('=');
    if (split == 0 || split == std::string::npos || split + 1 == binding.size())
      throw po::error("--input takes NAME=X.npy, got '" + binding + "'");
    std::string name = binding.substr(0, split);
    if (!paths.emplace(name, binding.substr(split + 1)).second)
      throw po::error("--input names '" + name + "' twice");
  }
  return paths;
}

static void declareRunOptions(CommandLine &line, RunRequest &request) {
  using Text = const std::string &;
  auto setThreads = [&](Text text) {
    request.jit.threads =
        static_cast<int>(parseNumber("--threads", text, 1, 1024));
  };
  auto setBindings = [&](const Words &words) {
    request.npyPaths = parseBindings(words);
  };
  auto setLengths = [&](Text text) { request.lengths = parseLengths(text); };
  auto setSeed = [&](Text text) { request.seed = parseNumber("--seed", text); };
  auto setEmulatorSeed = [&](Text text) {
    request.emulatorSeed = parseNumber("--emulator-seed", text);
  };
  auto setOutput = [&](Text text) { request.outputPath = text; };
  auto setRepeats = [&](Text text) {
    request.repeats = parseNumber("--repeats", text, 1, 1'000'000);
  };

  auto add = line.addOptions();
  add("device", stored("DEVICE", request.compile.device),
      "auto (default: a GPU if there is one), cpu, cuda[:N], or emu:TARGET for "
      "the PTX emulator, as in emu:sm_80");
  add("threads", parsed("N", setThreads),
      "on a CPU (default: $GDN_NUM_THREADS, or all cores)");
  add("schedule", stored("NAME", request.compile.schedule),
      "a family of schedules: simd, mma or wgmma");
  add("inputs", stored("IN.safetensors", request.safetensorsPath),
      "read the inputs from this file");
  add("input", parsed<Words>("NAME=X.npy", setBindings),
      "read one input from a .npy file; may be repeated");
  add("cast", po::bool_switch(&request.cast),
      "convert inputs to the program's types, as f32 to bf16");
  add("random", po::bool_switch(&request.random), "make up the inputs");
  add("seq-lens", parsed("N,N,...", setLengths),
      "the lengths of the sequences, for --random");
  add("seed", parsed("N", setSeed), "of the inputs, for --random (default: 0)");
  add("emulator-seed", parsed("N", setEmulatorSeed),
      "shuffle the emulator's blocks and warps (default: 0, in order)");
  add("outputs", parsed("OUT.safetensors", setOutput),
      "write the results; on any failure the file stays as it was");
  add("check", po::bool_switch(&request.check),
      "compare with the float64 reference, and exit 1 past the limits");
  add("json", po::bool_switch(&request.json), "print one JSON object");
  if (request.bench)
    add("repeats", parsed("N", setRepeats),
        "timed runs after the first (default: a second's worth, from 5 to "
        "1000)");
}

static void checkInputOptions(const RunRequest &request) {
  bool fromFiles =
      !request.safetensorsPath.empty() || !request.npyPaths.empty();
  if (fromFiles && request.random)
    throw po::error("--random cannot be combined with --inputs or --input");
  if (!fromFiles && !request.random)
    throw po::error(
        "no inputs: give --inputs IN.safetensors, --input NAME=X.npy or "
        "--random --seq-lens N,N,...");
  if (!request.random && (!request.lengths.empty() || request.seed != 0))
    throw po::error("--seq-lens and --seed go with --random");
}

static bool runOrBench(const std::string &command, const Words &arguments) {
  RunRequest request{.bench = command == "bench"};
  CommandLine line("Usage: gdn " + command + kRunHelp);
  declareRunOptions(line, request);
  if (!line.parse(arguments))
    return true;

  const Words &operands = line.getOperands();
  if (operands.empty())
    throw po::error("no program: name a FILE.mlir");
  if (operands.size() > 1)
    throw po::error("one program at a time, but '" + operands[1] +
                    "' follows '" + operands[0] + "'");
  checkInputOptions(request);
  request.programPath = operands.front();
  request.jit = line.getJitOptions(request.jit);
  return run(request);
}

bool cli::runCommand(const Words &arguments) {
  return runOrBench("run", arguments);
}

bool cli::benchCommand(const Words &arguments) {
  return runOrBench("bench", arguments);
}

//===----------------------------------------------------------------------===//
// gdn cache
//===----------------------------------------------------------------------===//

static constexpr const char *kCacheHelp =
    R"(Usage: gdn cache list|verify|clear [options]
       gdn cache warm FILE.mlir... [--target TARGET]... [options]

  list    show the compiled programs on disk, most recently used first
  verify  check every entry, and exit 1 if one is damaged
  clear   delete the entries, and no other file
  warm    compile ahead of time; with --target, that needs no such device
)";

static CacheAction parseAction(const Words &operands) {
  const std::map<std::string, CacheAction> actions = {
      {"list", CacheAction::List},
      {"verify", CacheAction::Verify},
      {"clear", CacheAction::Clear},
      {"warm", CacheAction::Warm}};
  if (operands.empty() || !actions.contains(operands.front()))
    throw po::error(
        "'gdn cache' takes list, verify, clear or warm" +
        (operands.empty() ? "" : ", got '" + operands.front() + "'"));
  return actions.at(operands.front());
}

bool cli::cacheCommand(const Words &arguments) {
  CacheRequest request;
  CommandLine line(kCacheHelp);
  auto add = line.addOptions();
  add("target", stored("TARGET", request.targets),
      "warm for cpu or a GPU such as sm_90a; may be repeated");
  add("device", stored("DEVICE", request.device),
      "warm for a device of this machine (default without --target: auto)");
  add("schedule", stored("NAME", request.schedule),
      "warm with this family of schedules");
  add("json", po::bool_switch(&request.json), "print one JSON object");
  if (!line.parse(arguments))
    return true;

  const Words &operands = line.getOperands();
  request.action = parseAction(operands);
  request.programPaths.assign(operands.begin() + 1, operands.end());
  request.jit = line.getJitOptions();
  if (request.action == CacheAction::Warm) {
    if (request.programPaths.empty())
      throw po::error("'gdn cache warm' needs a FILE.mlir");
    if (request.jit.cacheMode != CacheMode::ReadWrite)
      throw po::error("'gdn cache warm' needs --cache-mode read-write");
    if (request.targets.empty() && request.device.empty())
      request.device = "auto";
  } else if (!request.programPaths.empty() || !request.targets.empty() ||
             !request.device.empty() || !request.schedule.empty()) {
    // Otherwise `clear --target cpu` would seem to spare the other targets.
    throw po::error("'gdn cache " + operands.front() +
                    "' works on the whole cache, and takes no file, target, "
                    "device or schedule");
  }
  return manageCache(request);
}

//===----------------------------------------------------------------------===//
// gdn doctor
//===----------------------------------------------------------------------===//

static constexpr const char *kDoctorHelp = R"(Usage: gdn doctor [options]

Reports the CUDA driver, NVRTC and the GPUs. Then runs both operators, in each
type, on packed and on batched sequences, and compares them with the reference.
Exits 1 if a check fails, or if there are GPUs and none can be used.
)";

bool cli::doctorCommand(const Words &arguments) {
  CompileOptions options;
  CommandLine line(kDoctorHelp);
  auto add = line.addOptions();
  add("device", stored("DEVICE", options.device),
      "check on cpu, cuda[:N] or emu:TARGET (default: every GPU)");
  add("schedule", stored("NAME", options.schedule),
      "check this family of schedules");
  if (!line.parse(arguments))
    return true;
  if (!line.getOperands().empty())
    throw po::error("'gdn doctor' takes no file, got '" +
                    line.getOperands().front() + "'");
  return examine(line.getJitOptions(), options);
}
