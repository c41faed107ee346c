// An llvm::Error that knows which gdn::ErrorKind it becomes at the API's edge.

#ifndef GDN_RUNTIME_FAILURE_H
#define GDN_RUNTIME_FAILURE_H

#include "gdn/Jit.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

namespace gdn {

llvm::Error makeFailure(ErrorKind kind, std::string message);

/// `format` is that of llvm::formatv.
template <typename First, typename... Rest>
llvm::Error makeFailure(ErrorKind kind, const char *format, First &&first,
                        Rest &&...rest) {
  return makeFailure(kind, llvm::formatv(format, std::forward<First>(first),
                                         std::forward<Rest>(rest)...)
                               .str());
}

/// Consumes `error`. One that `makeFailure` did not make is of kind `fallback`.
Error toException(llvm::Error error, ErrorKind fallback = ErrorKind::Internal);

/// Gives a kind to an error that has none.
llvm::Error withKind(ErrorKind kind, llvm::Error error);

inline void throwIfFailed(llvm::Error error) {
  if (error)
    throw toException(std::move(error));
}

template <typename T>
T valueOrThrow(llvm::Expected<T> value) {
  throwIfFailed(value.takeError());
  return std::forward<T>(*value);
}

} // namespace gdn

#endif // GDN_RUNTIME_FAILURE_H
