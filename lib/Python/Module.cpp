// The binding's one entry point, its Jit and its errors.

#include "Module.h"

#include "gdn/Signature/Signature.h"

#include <mutex>

using namespace gdn;
using namespace gdn::python;

/// Python's `Logger.log`. Like the Jit it is never destroyed, since Python has
/// shut down by the time that destructors run.
static ffi::Function &getLogger() {
  static auto *logger = new ffi::Function;
  return *logger;
}

static void report(LogLevel level, std::string_view message) {
  constexpr int kInfo = 20, kWarning = 30;
  try {
    getLogger()(level == LogLevel::Info ? kInfo : kWarning,
                std::string(message));
  } catch (const ffi::Error &error) {
    // A broken handler must not cost a compile. But Python runs the handlers of
    // signals here too, and these two are how they stop a program.
    if (error.kind() == "KeyboardInterrupt" || error.kind() == "SystemExit")
      throw;
  }
}

const Jit &python::getJit() {
  // Unlike a static variable's initialiser, this starts again in the child of a
  // fork that came in the middle of it.
  static std::once_flag once;
  static const Jit *jit = nullptr;
  std::call_once(once, [] { jit = new Jit({.log = report}); });
  return *jit;
}

static const char *getPythonError(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::InvalidProgram:
  case ErrorKind::InvalidArgument:
    return "ValueError";
  case ErrorKind::Io:
    return "OSError";
  default:
    return "RuntimeError";
  }
}

ffi::Function python::translateErrors(ffi::Function function) {
  return ffi::Function::FromPacked(
      [function = std::move(function)](ffi::PackedArgs arguments,
                                       ffi::Any *result) {
        try {
          function.CallPacked(arguments, result);
        } catch (const Error &error) {
          throw ffi::Error(getPythonError(error.getKind()), error.what(), "");
        } catch (const std::bad_alloc &) {
          throw ffi::Error("MemoryError", "gdnjit ran out of host memory", "");
        }
      });
}

static Fields getCacheInfo() {
  CacheCounters counters = getJit().getCacheCounters();
  return {{"compiles", counters.compiles},
          {"disk_hits", counters.diskHits},
          {"memory_hits", counters.memoryHits},
          {"disk_writes", counters.diskWrites},
          {"disk_failures", counters.diskFailures},
          {"folder", getJit().getOptions().cacheFolder}};
}

/// A Jit opens the device before it reads the text, and this text is no
/// program.
static void checkDevice(const std::string &device) {
  try {
    getJit().compile("", {.device = device});
  } catch (const Error &error) {
    if (error.getKind() != ErrorKind::InvalidProgram)
      throw;
  }
}

static Fields makeModule(ffi::Function logger) {
  getLogger() = std::move(logger);
  Fields module = {{"version", GDN_VERSION},
                   {"get_cache_info", expose(getCacheInfo)},
                   {"count_tensor_maps", expose(countTensorMaps)},
                   {"check_device", expose(checkDevice)},
                   {"limb_count", signature::kLimbCount},
                   {"signatures", getSignatures()},
                   {"det", makeOperators(Purpose::RunDet)},
                   {"nondet", makeOperators(Purpose::RunNondet)},
                   {"write_ir", makeOperators(Purpose::WriteIr)},
                   {"size_slots", makeOperators(Purpose::SizeSlots)}};
  addPrograms(module);
  addFlops(module);
  return module;
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(make_module, makeModule)
