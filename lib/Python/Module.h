// The library that python/gdnjit loads through tvm-ffi. It knows DLPack and the
// public headers, and nothing of Python, PyTorch or LLVM.

#ifndef GDN_LIB_PYTHON_MODULE_H
#define GDN_LIB_PYTHON_MODULE_H

#include "gdn/Jit.h"

#include <tvm/ffi/container/map.h>
#include <tvm/ffi/function.h>

namespace gdn::python {

namespace ffi = tvm::ffi;

/// What Python sees as attributes, by name.
using Fields = ffi::Map<ffi::String, ffi::Any>;

/// The process has one, which is made on first use.
const Jit &getJit();

/// `function`, with each gdn::Error turned into the Python error of its kind.
ffi::Function translateErrors(ffi::Function function);

template <typename Callable>
ffi::Function expose(Callable callable) {
  return translateErrors(ffi::Function::FromTyped(std::move(callable)));
}

/// An operator runs in one of the modes, or only answers: with its IR, or with
/// the bytes of a slot.
enum class Purpose : uint8_t { RunDet, RunNondet, WriteIr, SizeSlots };

Fields makeOperators(Purpose purpose);
Fields getSignatures();
void addPrograms(Fields &module);
void addFlops(Fields &module);

/// Of all calls so far.
Fields countTensorMaps();

} // namespace gdn::python

#endif // GDN_LIB_PYTHON_MODULE_H
