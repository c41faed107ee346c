// The entry point of gdn-opt, which is a thin main over libgdn.

#ifndef GDN_TOOLS_TOOLS_H
#define GDN_TOOLS_TOOLS_H

namespace gdn {

/// `gdn-opt`. Returns the exit status.
[[gnu::visibility("default")]] int runOpt(int argc, char **argv);

} // namespace gdn

#endif // GDN_TOOLS_TOOLS_H
