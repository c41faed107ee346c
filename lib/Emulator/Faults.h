//===- Faults.h - Building the emulator's errors --------------------------===//

#ifndef GDN_LIB_EMULATOR_FAULTS_H
#define GDN_LIB_EMULATOR_FAULTS_H

#include "gdn/Emulator/Emulator.h"

#include "llvm/ADT/Twine.h"

namespace gdn::emu {

using llvm::Error;
using llvm::Expected;
using llvm::StringRef;
using llvm::Twine;

/// A line of the PTX, without its indentation.
struct SourceLine {
  unsigned number = 0;
  StringRef text;
};

Error makeFault(FaultKind kind, const Twine &message);
Error makeFault(FaultKind kind, const Twine &message, SourceLine line);

/// Puts `prefix` in front of the message of `fault` and, if given, `line` after
/// it. Each layer adds what it knows as a fault travels outwards.
Error addContext(Error fault, const Twine &prefix, SourceLine line = {});

/// "(x, y, z)".
std::string toString(Dim3 dim);

} // namespace gdn::emu

#endif // GDN_LIB_EMULATOR_FAULTS_H
