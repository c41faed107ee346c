#include "CommandLine.h"

#include "llvm/ADT/Twine.h"
#include "llvm/Support/raw_ostream.h"

#include <boost/program_options/parsers.hpp>
#include <boost/program_options/variables_map.hpp>

#include <sstream>

using namespace gdn;
using namespace gdn::cli;

void cli::failUsage(const llvm::Twine &message) {
  throw po::error(message.str());
}

uint64_t cli::parseNumber(llvm::StringRef option, llvm::StringRef text,
                          uint64_t least, uint64_t most) {
  uint64_t number = 0;
  if (text.trim().getAsInteger(10, number) || number < least || number > most)
    failUsage(option + " takes whole numbers from " + llvm::Twine(least) +
              " to " + llvm::Twine(most) + ", got '" + text + "'");
  return number;
}

CommandLine::CommandLine(std::string help)
    : help(std::move(help)), own("Options"), common("Options of all commands") {
  auto add = common.add_options();
  add("cache-dir", po::value(&cacheFolder)->value_name("FOLDER"),
      "where compiled programs are kept (default: $GDN_CACHE_DIR, "
      "$XDG_CACHE_HOME/gdn or ~/.cache/gdn)");
  add("cache-mode", po::value(&cacheMode)->value_name("MODE"),
      "read-write (default), read-only or off");
  add("verbose,v", po::bool_switch(&verbose), "say why a lookup missed");
  add("help,h", "show this text");
}

bool CommandLine::parse(Arguments arguments) {
  po::options_description all;
  all.add(own).add(common);
  // Abbreviations would break when an option is added.
  int style = po::command_line_style::default_style &
              ~po::command_line_style::allow_guessing;
  po::parsed_options parsed =
      po::command_line_parser(arguments.vec()).options(all).style(style).run();
  operands = po::collect_unrecognized(parsed.options, po::include_positional);

  po::variables_map values;
  po::store(parsed, values);
  if (values.contains("help")) {
    std::ostringstream options;
    options << all;
    llvm::outs() << help << options.str();
    return false;
  }
  po::notify(values);
  return true;
}

JitOptions CommandLine::getJitOptions() const {
  JitOptions options;
  options.cacheFolder = cacheFolder;
  if (cacheMode == "read-only")
    options.cacheMode = CacheMode::ReadOnly;
  else if (cacheMode == "off")
    options.cacheMode = CacheMode::Off;
  else if (!cacheMode.empty() && cacheMode != "read-write")
    failUsage("--cache-mode takes read-write, read-only or off, got '" +
              cacheMode + "'");
  options.log = [verbose = verbose](LogLevel level, std::string_view message) {
    if (level == LogLevel::Warning)
      llvm::errs() << "gdn: warning: " << message << "\n";
    else if (verbose)
      llvm::errs() << "gdn: " << message << "\n";
  };
  return options;
}
