#include "Algorithms.h"

namespace gdn::build {

void lower(Host &host, const Sequences &sequences, LinearOp op) {
  llvm::report_fatal_error("this op has no lowering yet");
}

} // namespace gdn::build
