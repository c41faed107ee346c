// The threads that run a grid of programs.

#ifndef GDN_RUNTIME_CPU_THREADPOOL_H
#define GDN_RUNTIME_CPU_THREADPOOL_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <cstdint>

namespace gdn {

/// Calls `body` once for each program from 0 to `programs - 1`, on the caller's
/// thread and at most `threads - 1` others, and returns when all have finished.
///
/// `body` gets scratch that is its thread's alone and aligned to 64 bytes. It
/// runs with rounding to nearest and denormals flushed to zero, whatever the
/// caller's mode, and must neither throw nor call this function.
///
/// Concurrent calls share the process's workers and never wait for each other.
/// The child of a fork starts new workers. The only error is a lack of memory
/// for the caller's scratch, and then nothing has run.
llvm::Error
runPrograms(int64_t programs, int threads, size_t scratchBytes,
            llvm::function_ref<void(int64_t program, void *scratch)> body);

/// After it succeeds, this thread's calls of `runPrograms` with no more scratch
/// than `bytes` cannot fail.
llvm::Error reserveScratch(size_t bytes);

} // namespace gdn

#endif // GDN_RUNTIME_CPU_THREADPOOL_H
