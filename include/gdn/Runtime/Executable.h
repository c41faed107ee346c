// The kernels of a Binary, loaded on a Device.

#ifndef GDN_RUNTIME_EXECUTABLE_H
#define GDN_RUNTIME_EXECUTABLE_H

#include "gdn/Runtime/Call.h"

namespace gdn {

class Executable {
public:
  virtual ~Executable() = default;

  /// Does the launches of a call that has passed all its checks. Threads may
  /// call it at once.
  virtual llvm::Error run(const Call &call,
                          const RunOptions &options) const = 0;
};

} // namespace gdn

#endif // GDN_RUNTIME_EXECUTABLE_H
