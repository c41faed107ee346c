// `gdn cache`.

#include "ProgramText.h"
#include "Report.h"

#include "gdn/Tools/Commands.h"

#include "llvm/Support/Chrono.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace gdn;
using namespace gdn::cli;
using llvm::formatv;
namespace json = llvm::json;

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

static bool list(const Jit &jit, const CacheRequest &request) {
  const std::string &folder = jit.getOptions().cacheFolder;
  std::vector<CacheEntry> entries = jit.listCache();
  if (request.json) {
    printJson(json::Object{{"folder", toJsonText(folder)},
                           {"entries", toJson(entries)}});
    return true;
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
  return true;
}

static bool verify(const Jit &jit, const CacheRequest &request) {
  size_t total = jit.listCache().size();
  std::vector<CacheEntry> damaged = jit.verifyCache();
  for (const CacheEntry &entry : damaged)
    llvm::errs() << formatv("gdn: {0}: {1}\n", entry.path, entry.problem);
  if (request.json)
    printJson(json::Object{{"checked", total}, {"damaged", toJson(damaged)}});
  else
    llvm::outs() << formatv("{0} checked, {1} damaged\n", count(total),
                            damaged.size());
  return damaged.empty();
}

static bool clear(const Jit &jit, const CacheRequest &request) {
  size_t removed = jit.clearCache();
  if (request.json)
    printJson(json::Object{{"removed", removed}});
  else
    llvm::outs() << formatv("{0} removed from {1}\n", count(removed),
                            jit.getOptions().cacheFolder);
  return true;
}

static bool warm(const Jit &jit, const CacheRequest &request) {
  json::Array warmed;
  auto report = [&](const std::string &path, const std::string &target,
                    const CompileInfo &info) {
    warmed.push_back(json::Object{{"file", toJsonText(path)},
                                  {"target", target},
                                  {"cache", info.isCacheHit() ? "hit" : "miss"},
                                  {"compile_ms", info.milliseconds}});
    if (!request.json)
      printLine(target, path + ": " + formatCompile(info));
  };
  for (const std::string &path : request.programPaths) {
    ProgramText source = ProgramText::read(path);
    CompileOptions compile{.schedule = request.schedule,
                           .fileName = source.getName()};
    for (const std::string &target : request.targets)
      report(path, target,
             jit.precompile(source.getText(), target, compile).info);
    if (request.device.empty())
      continue;
    compile.device = request.device;
    Program program = jit.compile(source.getText(), compile);
    report(path, program.getDevice(), program.getCompileInfo());
  }
  if (request.json)
    printJson(json::Object{{"programs", std::move(warmed)}});

  // Elsewhere a cache that cannot be written costs only time.
  CacheCounters counters = jit.getCacheCounters();
  if (counters.diskWrites < counters.compiles)
    throw Error(ErrorKind::Io, "the programs were compiled, but could not be "
                               "stored in " +
                                   jit.getOptions().cacheFolder);
  return true;
}

bool cli::manageCache(const CacheRequest &request) {
  Jit jit(request.jit);
  if (jit.getOptions().cacheFolder.empty())
    throw Error(ErrorKind::InvalidArgument,
                "there is no cache folder: give --cache-dir, or set "
                "GDN_CACHE_DIR or HOME");
  switch (request.action) {
  case CacheAction::List:
    return list(jit, request);
  case CacheAction::Verify:
    return verify(jit, request);
  case CacheAction::Clear:
    return clear(jit, request);
  case CacheAction::Warm:
    return warm(jit, request);
  }
  llvm_unreachable("unknown action");
}
