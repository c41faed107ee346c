//===- Faults.cpp - Building the emulator's errors ------------------------===//

#include "Faults.h"

#include "llvm/Support/raw_ostream.h"

namespace gdn::emu {

char Fault::ID;

void Fault::log(llvm::raw_ostream &os) const { os << text; }

std::error_code Fault::convertToErrorCode() const {
  return llvm::inconvertibleErrorCode();
}

Error makeFault(FaultKind kind, const Twine &message) {
  return llvm::make_error<Fault>(kind, message.str());
}

Error makeFault(FaultKind kind, const Twine &message, SourceLine line) {
  constexpr size_t maxQuotedBytes = 240;
  if (line.number == 0)
    return makeFault(kind, message);
  return llvm::make_error<Fault>(kind,
                                 (message + "\n  PTX line " +
                                  Twine(line.number) + ": " +
                                  line.text.take_front(maxQuotedBytes))
                                     .str(),
                                 line.number);
}

Error addContext(Error fault, const Twine &prefix, SourceLine line) {
  return llvm::handleErrors(std::move(fault), [&](const Fault &inner) -> Error {
    if (line.number != 0)
      return makeFault(inner.getKind(), prefix + inner.message(), line);
    return llvm::make_error<Fault>(
        inner.getKind(), (prefix + inner.message()).str(), inner.getLine());
  });
}

std::string toString(Dim3 dim) {
  return ("(" + Twine(dim.x) + ", " + Twine(dim.y) + ", " + Twine(dim.z) + ")")
      .str();
}

} // namespace gdn::emu
