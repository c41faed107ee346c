// The entry points of the two tools, which are thin mains over libgdn.

#ifndef GDN_TOOLS_TOOLS_H
#define GDN_TOOLS_TOOLS_H

namespace gdn {

/// `gdn-opt`. Returns the exit status.
[[gnu::visibility("default")]] int runOpt(int argc, char **argv);
/// `gdn`. Returns the exit status.
[[gnu::visibility("default")]] int runCli(int argc, char **argv);

} // namespace gdn

#endif // GDN_TOOLS_TOOLS_H
