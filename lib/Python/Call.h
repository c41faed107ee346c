// One call from Python, whose arguments are read from left to right:
//
//   emulator, schedule, seed, threads, workspace, INPUTS..., RESULTS...
//
// `emulator` is a device for tensors in host memory, or empty for the CPU.
// `schedule` is for an emulator or a GPU. `workspace` is a tensor or None, or
// False to run nothing.

#ifndef GDN_LIB_PYTHON_CALL_H
#define GDN_LIB_PYTHON_CALL_H

#include "Module.h"

namespace gdn::python {

class Call {
public:
  explicit Call(ffi::PackedArgs arguments);
  Call(const Call &) = delete;

  /// An option, such as a flag.
  template <typename T>
  T take() {
    return takeAny().cast<T>();
  }

  /// That of the next argument, or -1 if it is no tensor.
  int peekRank() const;
  /// Gives the next argument, which has `rank` sizes, to the program's input
  /// `name`. Null if it is None.
  const DLTensor *takeTensor(std::string_view name, int rank,
                             bool isOptional = false);
  /// The same for the program's next result. A negative `rank` is any.
  const DLTensor *takeResult(std::string_view name, int rank);
  void addScalar(std::string_view name, float value);

  /// For the device of the first tensor.
  CompileOptions getCompileOptions() const;

  /// The inputs that were taken, in the program's order.
  Tensors getInputs(const Program &program);

  /// Runs, and returns zero. If the workspace is too small or False, it only
  /// returns the bytes needed.
  int64_t finish(const Program &program);

private:
  struct Input {
    std::string_view name;
    DLTensor tensor;
    /// A scalar's tensor points here.
    float scalar = 0;
  };

  ffi::AnyView takeAny();
  const DLTensor *takeChecked(std::string_view name, int rank);

  ffi::PackedArgs arguments;
  int position = 0;
  std::vector<Input> taken;
  std::vector<DLTensor> inputs, results;
  ffi::AnyView givenWorkspace;
  CompileOptions emulator;
  RunOptions options;
};

/// A function that Python calls with the arguments of a Call.
template <typename Body>
ffi::Function exposeCall(Body body) {
  return translateErrors(ffi::Function::FromPacked(
      [body = std::move(body)](ffi::PackedArgs arguments, ffi::Any *result) {
        Call call(arguments);
        *result = body(call);
      }));
}

} // namespace gdn::python

#endif // GDN_LIB_PYTHON_CALL_H
