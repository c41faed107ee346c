// Errors with a kind.

#include "gdn/Runtime/Failure.h"

using namespace gdn;

namespace {
struct Failure : llvm::ErrorInfo<Failure> {
  static inline char ID = 0;

  Failure(ErrorKind kind, std::string text)
      : kind(kind), text(std::move(text)) {}

  void log(llvm::raw_ostream &os) const override { os << text; }
  std::error_code convertToErrorCode() const override {
    return llvm::inconvertibleErrorCode();
  }

  ErrorKind kind;
  std::string text;
};
} // namespace

llvm::Error gdn::makeFailure(ErrorKind kind, std::string message) {
  return llvm::make_error<Failure>(kind, std::move(message));
}

Error gdn::toException(llvm::Error error, ErrorKind fallback) {
  ErrorKind kind = fallback;
  error = llvm::handleErrors(std::move(error),
                             [&](std::unique_ptr<Failure> failure) {
                               kind = failure->kind;
                               return llvm::Error(std::move(failure));
                             });
  return {kind, llvm::toString(std::move(error))};
}

llvm::Error gdn::withKind(ErrorKind kind, llvm::Error error) {
  if (!error)
    return error;
  Error exception = toException(std::move(error), kind);
  return makeFailure(exception.getKind(), exception.what());
}
