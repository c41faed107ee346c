// The commands of `gdn`, once their options are parsed. The parsing is in
// tools/gdn, so that libgdn needs no Boost: Debian's static one cannot go into
// a shared library.
//
// Commands print to stdout, and report failure as gdn/Jit.h does, by throwing
// gdn::Error. This is no stable interface.

#ifndef GDN_TOOLS_COMMANDS_H
#define GDN_TOOLS_COMMANDS_H

#include "gdn/Flops.h"
#include "gdn/Jit.h"

#include <map>

namespace gdn::cli {

struct RunRequest {
  /// "-" is stdin.
  std::string programPath;
  JitOptions jit;
  CompileOptions compile;
  uint64_t emulatorSeed = 0;

  /// May be empty.
  std::string safetensorsPath;
  /// By input name. These win over the safetensors file.
  std::map<std::string, std::string> npyPaths;
  /// Convert inputs of another type, instead of refusing them.
  bool cast = false;

  /// Read no tensor file, and make inputs from `lengths` and `seed`.
  bool random = false;
  std::vector<int64_t> lengths;
  uint64_t seed = 0;

  std::optional<std::string> outputPath;
  bool check = false;
  bool json = false;

  /// Time more runs after the first: `repeats`, or if zero a second's worth.
  bool bench = false;
  uint64_t repeats = 0;
};

/// `gdn run` and `gdn bench`. Returns false if the check fails.
GDN_API bool run(const RunRequest &request);

struct FlopsRequest {
  /// A config, its folder, or IR. "-" is stdin.
  std::string modelPath;
  FlopOptions options;
  /// As typed: "N,N,..." and "HxW,HxW,...".
  std::string lengths, images;
  /// A file of rows, in place of `lengths`.
  std::string lengthsPath;
  /// Those of its columns that are read. If empty, its header must tell.
  std::vector<std::string> columns;
  TrainingStep step;
  bool emitIR = false;
  bool json = false;
};

/// `gdn flops`.
GDN_API void countFlops(const FlopsRequest &request);

enum class CacheAction : uint8_t { List, Verify, Clear, Warm };

struct CacheRequest {
  CacheAction action = CacheAction::List;
  JitOptions jit;
  bool json = false;

  // What to warm: each program for each target, and for the device if named.
  std::vector<std::string> programPaths, targets;
  std::string device, schedule;
};

/// `gdn cache`. Returns false if verifying finds a damaged entry.
GDN_API bool manageCache(const CacheRequest &request);

/// `gdn doctor`. The device "auto" stands for every GPU. Returns false if a
/// check fails.
GDN_API bool examine(const JitOptions &jit, CompileOptions compile);

/// Call it last. Throws if some output could not be written.
GDN_API void finishOutput();

/// "0.1.0 (MLIR 22.1.8)".
GDN_API const char *getVersion();

} // namespace gdn::cli

#endif // GDN_TOOLS_COMMANDS_H
