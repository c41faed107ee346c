// `gdn cache`.

#include "CommandLine.h"
#include "ProgramText.h"
#include "Report.h"

#include "llvm/Support/Chrono.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace gdn;
using namespace gdn::cli;
using llvm::formatv;
namespace json = llvm::json;

static constexpr const char *kHelp =
    R"(Usage: gdn cache list|verify|clear [options]
       gdn cache warm FILE.mlir... [--target TARGET]... [options]

  list    show the compiled programs on disk, most recently used first
  verify  check every entry, and exit 1 if one is damaged
  clear   delete the entries, and no other file
  warm    compile ahead of time; with --target, that needs no such device
)";

namespace {
struct Options {
  std::vector<std::string> targets;
  std::string device, schedule;
  bool json = false;
};
} // namespace

static std::string count(size_t entries) {
  return formatv("{0} {1}", entries, entries == 1 ? "entry" : "entries");
}

static json::Array toJson(llvm::ArrayRef<CacheEntry> entries) {
  json::Array array;
  for (const CacheEntry &entry : entries)
    array.push_back(json::Object{{"path", toJsonText(entry.path)},
                                 {"bytes", entry.bytes},
                                 {"last_used", entry.lastUsed},
                                 {"program", toJsonText(entry.program)},
                                 {"target", toJsonText(entry.target)},
                                 {"problem", toJsonText(entry.problem)}});
  return array;
}

static ExitCode list(const Jit &jit, const Options &options) {
  const std::string &folder = jit.getOptions().cacheFolder;
  std::vector<CacheEntry> entries = jit.listCache();
  if (options.json) {
    printJson(json::Object{{"folder", toJsonText(folder)},
                           {"entries", toJson(entries)}});
    return kSuccess;
  }
  uint64_t bytes = 0;
  for (const CacheEntry &entry : entries) {
    bytes += entry.bytes;
    llvm::outs() << formatv(
        "{0}  {1:%Y-%m-%d %H:%M}  {2,10}  {3,-7}  {4}\n",
        llvm::sys::path::filename(entry.path).take_front(12),
        llvm::sys::toTimePoint(entry.lastUsed), formatBytes(entry.bytes),
        entry.target, entry.problem.empty() ? entry.program : entry.problem);
  }
  llvm::outs() << formatv("{0}, {1}, in {2}\n", count(entries.size()),
                          formatBytes(bytes), folder);
  return kSuccess;
}

static ExitCode verify(const Jit &jit, const Options &options) {
  size_t total = jit.listCache().size();
  std::vector<CacheEntry> damaged = jit.verifyCache();
  for (const CacheEntry &entry : damaged)
    llvm::errs() << formatv("gdn: {0}: {1}\n", entry.path, entry.problem);
  if (options.json)
    printJson(json::Object{{"checked", total}, {"damaged", toJson(damaged)}});
  else
    llvm::outs() << formatv("{0} checked, {1} damaged\n", count(total),
                            damaged.size());
  return damaged.empty() ? kSuccess : kFailure;
}

static ExitCode clear(const Jit &jit, const Options &options) {
  size_t removed = jit.clearCache();
  if (options.json)
    printJson(json::Object{{"removed", removed}});
  else
    llvm::outs() << formatv("{0} removed from {1}\n", count(removed),
                            jit.getOptions().cacheFolder);
  return kSuccess;
}

static ExitCode warm(const Jit &jit, const Options &options, Arguments paths) {
  if (paths.empty())
    failUsage("'gdn cache warm' needs a FILE.mlir");
  if (jit.getOptions().cacheMode != CacheMode::ReadWrite)
    failUsage("'gdn cache warm' needs --cache-mode read-write");

  json::Array warmed;
  auto report = [&](const std::string &path, const std::string &target,
                    const CompileInfo &info) {
    warmed.push_back(json::Object{{"file", toJsonText(path)},
                                  {"target", target},
                                  {"cache", info.isCacheHit() ? "hit" : "miss"},
                                  {"compile_ms", info.milliseconds}});
    if (!options.json)
      printLine(target, path + ": " + formatCompile(info));
  };
  for (const std::string &path : paths) {
    ProgramText source = ProgramText::read(path);
    CompileOptions compile{.schedule = options.schedule,
                           .fileName = source.getName()};
    for (const std::string &target : options.targets)
      report(path, target,
             jit.precompile(source.getText(), target, compile).info);
    if (!options.device.empty())
      compile.device = options.device;
    else if (!options.targets.empty())
      continue;
    Program program = jit.compile(source.getText(), compile);
    report(path, program.getDevice(), program.getCompileInfo());
  }
  if (options.json)
    printJson(json::Object{{"programs", std::move(warmed)}});

  // Elsewhere a cache that cannot be written costs only time.
  CacheCounters counters = jit.getCacheCounters();
  if (counters.diskWrites < counters.compiles)
    throw Error(ErrorKind::Io, "the programs were compiled, but could not be "
                               "stored in " +
                                   jit.getOptions().cacheFolder);
  return kSuccess;
}

ExitCode cli::cacheCommand(Arguments arguments) {
  Options options;
  CommandLine line(kHelp);
  auto add = line.addOptions();
  add("target", po::value(&options.targets)->value_name("TARGET"),
      "warm for cpu or a GPU such as sm_90a; may be repeated");
  add("device", po::value(&options.device)->value_name("DEVICE"),
      "warm for a device of this machine (default without --target: auto)");
  add("schedule", po::value(&options.schedule)->value_name("NAME"),
      "warm with this family of schedules");
  add("json", po::bool_switch(&options.json), "print one JSON object");
  if (!line.parse(arguments))
    return kSuccess;

  Arguments operands = line.getOperands();
  std::string action = operands.empty() ? "" : operands.front();
  if (!llvm::is_contained({"list", "verify", "clear", "warm"}, action))
    failUsage("'gdn cache' takes list, verify, clear or warm" +
              (action.empty() ? "" : ", got '" + action + "'"));
  Jit jit(line.getJitOptions());
  if (jit.getOptions().cacheFolder.empty())
    failUsage("there is no cache folder: give --cache-dir, or set "
              "GDN_CACHE_DIR or HOME");
  if (action == "warm")
    return warm(jit, options, operands.drop_front());

  // Otherwise `clear --target cpu` would seem to spare the other targets.
  if (operands.size() > 1 || !options.targets.empty() ||
      !options.device.empty() || !options.schedule.empty())
    failUsage("'gdn cache " + action +
              "' works on the whole cache, and takes no file, target, device "
              "or schedule");
  if (action == "list")
    return list(jit, options);
  return action == "verify" ? verify(jit, options) : clear(jit, options);
}
