// What the commands of `gdn` share. They are users of gdn/Jit.h, and like it
// report failure by throwing gdn::Error, which `runCli` makes an exit code of.

#ifndef GDN_LIB_TOOLS_CLI_COMMANDLINE_H
#define GDN_LIB_TOOLS_CLI_COMMANDLINE_H

#include "gdn/Jit.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <boost/program_options/options_description.hpp>

namespace gdn::cli {

namespace po = boost::program_options;

enum ExitCode : uint8_t {
  kSuccess = 0,
  /// A check or a run failed.
  kFailure = 1,
  /// Wrong usage or bad input.
  kBadInput = 2,
};

/// The words after the command's name.
using Arguments = llvm::ArrayRef<std::string>;

ExitCode runCommand(Arguments arguments);
ExitCode benchCommand(Arguments arguments);
ExitCode cacheCommand(Arguments arguments);
ExitCode doctorCommand(Arguments arguments);

/// The options of one command. All have --help and those of the cache.
class CommandLine {
public:
  /// `help` comes before the options in the answer to --help.
  explicit CommandLine(std::string help);

  po::options_description_easy_init addOptions() { return own.add_options(); }

  /// Returns false if it has answered --help.
  bool parse(Arguments arguments);

  /// The words that are no options.
  llvm::ArrayRef<std::string> getOperands() const { return operands; }
  /// With a log that writes to stderr.
  JitOptions getJitOptions() const;

private:
  std::string help;
  po::options_description own, common;
  std::vector<std::string> operands;
  std::string cacheFolder, cacheMode;
  bool verbose = false;
};

/// Throws the error that `runCli` follows with a pointer to --help.
[[noreturn]] void failUsage(const llvm::Twine &message);

/// The value of an option that takes a whole number from `least` to `most`.
uint64_t parseNumber(llvm::StringRef option, llvm::StringRef text,
                     uint64_t least = 0, uint64_t most = UINT64_MAX);

} // namespace gdn::cli

#endif // GDN_LIB_TOOLS_CLI_COMMANDLINE_H
