// One call from Python, whose arguments are read from left to right:
//
//   emulator, schedule, seed, threads, INPUTS..., workspace, RESULTS...
//
// `emulator` is a device for tensors in host memory, or empty for the CPU.
// `schedule` is for an emulator or a GPU.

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

  /// Each of these gives the next argument to the program's input `name`.
  /// The shape of this one has `rank` sizes.
  const DLTensor &takeTensor(std::string_view name, int rank);
  /// Null if the argument is None.
  const DLTensor *takeOptionalTensor(std::string_view name, int rank);
  /// The same, for a tensor of which only the type is needed.
  std::optional<DType> takeOptionalType(std::string_view name, int rank);
  void takeScalar(std::string_view name, float ifNone);

  /// For the device of the first tensor.
  CompileOptions getCompileOptions() const;

  /// The inputs that were taken, in the program's order.
  Tensors getInputs(const Program &program);

  /// Takes the workspace and the results, and runs. If the arguments end before
  /// them or the workspace is too small, it only returns the bytes needed.
  /// Otherwise it returns zero.
  int64_t finish(const Program &program);

  bool isDeterministic() const { return purpose != Purpose::RunNondet; }

  Purpose purpose = Purpose::RunDet;

private:
  struct Input {
    std::string_view name;
    DLTensor tensor;
    /// A scalar's tensor points here.
    float scalar = 0;
  };

  ffi::AnyView takeAny();

  ffi::PackedArgs arguments;
  int position = 0;
  std::vector<Input> taken;
  std::vector<DLTensor> inputs;
  CompileOptions emulator;
  RunOptions options;
};

/// Of a tensor that a Call has taken.
inline DType getType(const DLTensor &tensor) {
  return *fromDLPack(tensor.dtype);
}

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
