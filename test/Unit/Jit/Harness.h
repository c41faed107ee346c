// Tensors, small programs and matchers for tests of the public API.

#ifndef GDN_TEST_UNIT_JIT_HARNESS_H
#define GDN_TEST_UNIT_JIT_HARNESS_H

#include "Sandbox.h"
#include "gdn/Jit.h"

#include <gmock/gmock.h>

#include <numeric>
#include <span>

namespace gdn::test {

using Shape = std::vector<int64_t>;

/// A view of host memory, which it may own. Copies share the memory.
struct Tensor {
  /// Dense, and all zero.
  explicit Tensor(Shape shape, DType dtype = DType::F32)
      : dtype(dtype), shape(std::move(shape)),
        storage(new std::byte[getBytes() + 1]()), data(storage.get()) {}

  /// Holds 0, 1, 2, ...
  static Tensor iota(Shape shape) {
    Tensor tensor(std::move(shape));
    std::iota(tensor.getSpan().begin(), tensor.getSpan().end(), 0.0F);
    return tensor;
  }

  template <typename T>
  static Tensor of(Shape shape, DType dtype, const std::vector<T> &values) {
    Tensor tensor(std::move(shape), dtype);
    std::ranges::copy(values, static_cast<T *>(tensor.data));
    return tensor;
  }
  static Tensor scalar(float value) {
    return of<float>({}, DType::F32, {value});
  }
  static Tensor boundaries(const std::vector<int32_t> &values) {
    return of({std::ssize(values)}, DType::I32, values);
  }

  /// `offset` is in elements.
  Tensor view(Shape newShape, Shape newStrides, int64_t offset = 0) const {
    Tensor result = *this;
    result.shape = std::move(newShape);
    result.strides = std::move(newStrides);
    result.byteOffset += offset * getByteSize(dtype);
    return result;
  }

  size_t getCount() const {
    return std::reduce(shape.begin(), shape.end(), int64_t(1),
                       std::multiplies());
  }
  size_t getBytes() const { return getCount() * getByteSize(dtype); }
  /// For a dense f32 tensor.
  std::span<float> getSpan() const {
    return {static_cast<float *>(data), getCount()};
  }

  /// An f32 tensor's elements in row-major order, times `factor`.
  std::vector<float> getValues(float factor = 1) const {
    std::vector<float> values;
    for (size_t index = 0; index < getCount(); ++index) {
      int64_t at = strides.empty() ? static_cast<int64_t>(index) : 0;
      for (size_t dim = strides.size(), rest = index; dim-- > 0;
           rest /= shape[dim])
        at += static_cast<int64_t>(rest % shape[dim]) * strides[dim];
      values.push_back(factor *
                       (static_cast<float *>(data) + byteOffset / 4)[at]);
    }
    return values;
  }

  operator DLTensor() const {
    return {data,
            device,
            static_cast<int>(shape.size()),
            toDLPack(dtype),
            const_cast<int64_t *>(shape.data()),
            strides.empty() ? nullptr : const_cast<int64_t *>(strides.data()),
            byteOffset};
  }

  DType dtype;
  Shape shape, strides;
  std::shared_ptr<std::byte[]> storage;
  void *data;
  uint64_t byteOffset = 0;
  DLDevice device = {kDLCPU, 0};
};

inline std::vector<DLTensor> toDLPack(const std::vector<Tensor> &tensors) {
  return {tensors.begin(), tensors.end()};
}

/// A call, with the results and the workspace that its program asks for.
struct Invocation {
  Invocation(Program program, std::vector<Tensor> inputs)
      : program(std::move(program)), inputs(std::move(inputs)) {
    Sizes sizes = this->program.getSizes(toDLPack(this->inputs));
    for (size_t index = 0; index < sizes.resultShapes.size(); ++index)
      results.emplace_back(sizes.resultShapes[index],
                           this->program.getResults()[index].dtype);
    memory.resize(sizes.workspaceBytes);
    workspace = {memory.data(), memory.size()};
  }

  /// Returns the first result.
  Tensor run(const RunOptions &options = {}) const {
    program.run(toDLPack(inputs), toDLPack(results), workspace, options);
    return results.front();
  }

  Program program;
  std::vector<Tensor> inputs, results;
  std::vector<std::byte> memory;
  Workspace workspace;
};

inline std::string replaceAll(std::string text, std::string_view from,
                              std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos;
       at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

/// Puts a kernel that scales any matrix before `host`, and expands CONSTANTS,
/// and SIZES: those of `%source` and of the kernel's grid.
inline std::string withScaleKernel(const std::string &host) {
  std::string text = R"(
!any = memref<?x?xf32, strided<[?, ?], offset: ?>>
!dense = memref<?x?xf32>
!tile = tensor<32x32xf32>
tile.kernel @scale(%x: !any, %y: !dense, %factor: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %i = tile.program_id 0
  %j = tile.program_id 1
  %row = arith.muli %i, %c32 : index
  %column = arith.muli %j, %c32 : index
  %rows = memref.dim %x, %c0 : !any
  %columns = memref.dim %x, %c1 : !any
  %height = arith.subi %rows, %row : index
  %width = arith.subi %columns, %column : index
  %in = tile.load %x[%row, %column] along [0, 1] valid [%height, %width] : !any -> !tile
  %factors = tile.splat %factor : !tile
  %out = arith.mulf %in, %factors : !tile
  tile.store %out, %y[%row, %column] along [0, 1] valid [%height, %width] : !tile -> !dense
}
)" + host;
  text = replaceAll(text, "SIZES", R"(
  %rows = memref.dim %source, %c0 : !any
  %columns = memref.dim %source, %c1 : !any
  %down = arith.ceildivsi %rows, %c32 : index
  %across = arith.ceildivsi %columns, %c32 : index)");
  text = replaceAll(text, "CONSTANTS", R"(
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %one = arith.constant 1.0 : f32)");
  return text;
}

/// y = x * factor by way of a temporary, and z = x.
inline std::string getScaleProgram() {
  return withScaleKernel(R"(
func.func @scale_and_copy(%source: !any {tile.name = "x"}, %factor: f32 {tile.name = "factor"})
    -> (!dense {tile.name = "y"}, !dense {tile.name = "z"}) {
  CONSTANTS
  SIZES
  %y = tile.workspace(%rows, %columns) : !dense
  %z = tile.workspace(%rows, %columns) : !dense
  %t = tile.workspace(%rows, %columns) : !dense
  %scaled = memref.cast %t : !dense to !any
  tile.launch @scale grid(%down, %across) (%source, %t, %factor) : !any, !dense, f32
  tile.launch @scale grid(%down, %across) (%scaled, %y, %one) : !any, !dense, f32
  tile.launch @scale grid(%down, %across) (%source, %z, %one) : !any, !dense, f32
  return %y, %z : !dense, !dense
})");
}

/// Matches a function that throws this kind of error with this in its message.
inline auto isRefused(ErrorKind kind, const std::string &text) {
  return testing::Throws<Error>(testing::AllOf(
      testing::Property(&Error::getKind, kind),
      testing::Property(&Error::what, testing::HasSubstr(text))));
}

#define EXPECT_REFUSED(statement, kind, text)                                  \
  EXPECT_THAT([&] { statement; }, isRefused(ErrorKind::kind, text))

/// A Jit for tests that are not about the cache, so that they share compiles.
inline Jit &getSharedJit() {
  static Jit jit({.cacheMode = CacheMode::Off});
  return jit;
}

/// Why nothing can be compiled for a GPU here, or "".
inline std::string getNvrtcProblem() {
  try {
    getSharedJit().precompile(getScaleProgram(), "sm_80");
    return "";
  } catch (const Error &error) {
    if (error.getKind() != ErrorKind::Unavailable)
      throw;
    return error.what();
  }
}

#define SKIP_WITHOUT_NVRTC()                                                   \
  if (std::string problem = getNvrtcProblem(); !problem.empty())               \
  GTEST_SKIP() << problem

/// A test that runs on the CPU and on the emulator.
struct DeviceTest : testing::TestWithParam<std::string> {
  void SetUp() override {
    if (GetParam() != "cpu")
      SKIP_WITHOUT_NVRTC();
  }

  template <typename Source>
  static Program compile(const Source &source) {
    return getSharedJit().compile(source, {.device = GetParam()});
  }
  static uint64_t getCompiles() {
    return getSharedJit().getCacheCounters().compiles;
  }
};

#define INSTANTIATE_ON_DEVICES(Suite)                                          \
  INSTANTIATE_TEST_SUITE_P(                                                    \
      Devices, Suite, testing::Values("cpu", "emu:sm_80"),                     \
      [](const auto &device) { return device.param.substr(0, 3); })

} // namespace gdn::test

#endif // GDN_TEST_UNIT_JIT_HARNESS_H
