// The entry point of `gdn`: picks the command, and turns errors into messages
// and exit codes.

#include "CommandLine.h"

#include "gdn/Tools/Tools.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/raw_ostream.h"

using namespace gdn;
using namespace gdn::cli;

namespace {
struct Command {
  llvm::StringLiteral name, summary;
  ExitCode (*run)(Arguments);
};
} // namespace

static constexpr Command kCommands[] = {
    {"run", "compile a program and run it once", runCommand},
    {"bench", "compile a program and time it over many runs", benchCommand},
    {"cache", "list, verify, clear or warm the program cache", cacheCommand},
    {"doctor", "report driver, NVRTC and GPU, and check the kernels",
     doctorCommand},
};

static void printHelp(llvm::raw_ostream &os) {
  os << "Usage: gdn COMMAND [options]\n"
        "       gdn --help | --version\n\n"
        "Compiles and runs causal conv1d and Gated DeltaNet programs.\n\n"
        "Commands:\n";
  for (const Command &command : kCommands)
    os << llvm::formatv("  {0,-8}{1}\n", command.name, command.summary);
  os << "\n'gdn COMMAND --help' lists a command's options. To start:\n"
        "  gdn run examples/qwen35_mixer.mlir --random --seq-lens 300,212 "
        "--check\n\n"
        "Exit status: 0 on success, 1 if a check or a run fails, 2 for wrong "
        "usage or\nbad input.\n";
}

static const Command *findCommand(llvm::StringRef name) {
  for (const Command &command : kCommands)
    if (command.name == name)
      return &command;
  return nullptr;
}

static ExitCode dispatch(Arguments arguments) {
  if (arguments.empty()) {
    printHelp(llvm::errs());
    return kBadInput;
  }
  const std::string &first = arguments.front();
  if (const Command *command = findCommand(first))
    return command->run(arguments.drop_front());
  if (first == "--version")
    llvm::outs() << "gdn " GDN_VERSION " (MLIR " LLVM_VERSION_STRING ")\n";
  else if (first == "--help" || first == "-h" || first == "help")
    printHelp(llvm::outs());
  else
    failUsage("there is no command '" + first + "'");
  return kSuccess;
}

static ExitCode complain(ExitCode code, llvm::StringRef message) {
  llvm::outs().flush();
  llvm::errs() << "gdn: " << message.rtrim() << "\n";
  return code;
}

static ExitCode dispatchAndReport(Arguments arguments) {
  try {
    return dispatch(arguments);
  } catch (const po::error &error) {
    std::string command =
        findCommand(arguments.front()) ? arguments.front() + " " : "";
    return complain(kBadInput,
                    error.what() + ("\nSee 'gdn " + command) + "--help'.");
  } catch (const Error &error) {
    bool isBadInput = error.getKind() == ErrorKind::InvalidProgram ||
                      error.getKind() == ErrorKind::InvalidArgument;
    return complain(isBadInput ? kBadInput : kFailure, error.what());
  } catch (const std::bad_alloc &) {
    return complain(kFailure, "out of memory");
  }
}

int gdn::runCli(int argc, char **argv) {
  std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  ExitCode code = dispatchAndReport(arguments);

  // LLVM aborts at exit on a stream whose error nobody has cleared.
  llvm::outs().flush();
  if (std::error_code error = llvm::outs().error()) {
    llvm::outs().clear_error();
    code = complain(kFailure, "cannot write to stdout: " + error.message());
  }
  llvm::errs().clear_error();
  return code;
}
