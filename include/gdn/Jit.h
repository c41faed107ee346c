//===- Jit.h - Compiles programs at run time and runs them ----------------===//
//
// The public API. It needs C++17 and DLPack, and nothing of LLVM.
//
//   gdn::Jit jit;
//   gdn::Program program = jit.compile(text, {.device = "cuda"});
//   gdn::Sizes sizes = program.getSizes({x, weight});
//   ... allocate y as sizes.resultShapes[0], and sizes.workspaceBytes ...
//   program.run({x, weight}, {y}, {memory, sizes.workspaceBytes});
//
// Every function may be called from any number of threads at once, and reports
// failure by throwing gdn::Error. Structs and enums only ever grow at their
// end, so fill a struct by name and give a switch a default.
//
//===----------------------------------------------------------------------===//

#ifndef GDN_JIT_H
#define GDN_JIT_H

#include "gdn/Operators.h"

#include <dlpack/dlpack.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gdn {

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

enum class ErrorKind : uint8_t {
  /// The IR is malformed, or asks for what the target cannot do.
  InvalidProgram,
  /// A tensor, workspace, option or name is wrong. Nothing has been written.
  InvalidArgument,
  /// This machine lacks something: a driver, a suitable GPU, NVRTC, memory.
  Unavailable,
  /// The driver refused or failed, or the emulator found a fault.
  Device,
  /// A folder that the caller asked for could not be read or written.
  Io,
  /// A fault of this library.
  Internal,
};

class GDN_API Error : public std::runtime_error {
public:
  Error(ErrorKind kind, const std::string &message)
      : std::runtime_error(message), kind(kind) {}

  ErrorKind getKind() const noexcept { return kind; }

private:
  ErrorKind kind;
};

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// A size that each call chooses.
inline constexpr int64_t kDynamicSize = -1;

/// One input or result of a program.
struct TensorSpec {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  /// An `f32` argument. It is passed as a tensor of rank 0 in host memory,
  /// whatever the device, and read before `run` returns.
  bool isScalar = false;
  /// An input that `run` changes, such as a pool of states.
  bool isInPlace = false;
};

/// Tensors that the caller owns, in the order of the program's signature. Like
/// a string_view, it is meant for parameters.
class Tensors {
public:
  Tensors() = default;
  Tensors(const DLTensor *data, size_t size) : first(data), count(size) {}
  Tensors(const std::vector<DLTensor> &list)
      : Tensors(list.data(), list.size()) {}
  Tensors(const std::initializer_list<DLTensor> &list)
      : Tensors(list.begin(), list.size()) {}
  template <size_t N>
  Tensors(const std::array<DLTensor, N> &list) : Tensors(list.data(), N) {}

  const DLTensor *data() const { return first; }
  size_t size() const { return count; }

private:
  const DLTensor *first = nullptr;
  size_t count = 0;
};

/// Results and workspaces start at a multiple of this many bytes.
inline constexpr size_t kBufferAlignment = 16;

/// Device memory that one run may overwrite. It keeps nothing between runs.
struct Workspace {
  void *data = nullptr;
  size_t bytes = 0;
};

/// What the caller must allocate for given inputs.
struct Sizes {
  std::vector<std::vector<int64_t>> resultShapes;
  size_t workspaceBytes = 0;
};

/// An exact number, or the reason that there is none.
struct Quantity {
  std::optional<int64_t> value;
  /// Completes "unknown, because ...".
  std::string whyUnknown;
};

/// The work of one run.
struct RunCost {
  /// What the ops' formulas ask for, whatever the schedule.
  Quantity modelFlops;
  /// What the kernels' matrix products do, padding included.
  Quantity executedFlops;
  /// What tensor cores do for that: three times as much for f32, and on a CPU
  /// nothing.
  Quantity tensorCoreFlops;
  /// Each byte of the inputs and results that the run needs, counted once.
  Quantity leastBytes;
};

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

enum class Origin : uint8_t { Compiled, MemoryCache, DiskCache };

/// How one call of `Jit::compile` or `Jit::precompile` got its result.
struct CompileInfo {
  Origin origin = Origin::Compiled;
  /// The whole call, without the time that the driver takes to start.
  double milliseconds = 0;

  bool isCacheHit() const { return origin != Origin::Compiled; }
};

/// What the emulator counted. These are counts, never timings.
struct EmulatorCounters {
  uint64_t launches = 0;
  uint64_t globalBytesRead = 0;
  uint64_t globalBytesWritten = 0;
  /// Element `i` counts the threads' accesses of `1 << i` bytes.
  std::array<uint64_t, 6> globalReadsByWidth = {};
  std::array<uint64_t, 6> globalWritesByWidth = {};
  uint64_t tensorCoreFlops = 0;
  uint64_t bankConflicts = 0;
  uint64_t barriers = 0;
  uint64_t warpInstructions = 0;
};

/// The tensor maps that launches have asked for. Without its map, a kernel
/// copies with its threads instead of TMA: the bits are the same, but it is
/// slower.
struct TensorMapCounters {
  uint64_t encoded = 0;
  /// TMA cannot address the tensor: it is smaller than a tile or too long, or a
  /// stride is not positive.
  uint64_t unsuited = 0;
  /// The driver refused a map that we expected it to take.
  uint64_t refused = 0;
};

/// A device ignores the options of the others.
struct RunOptions {
  /// CUDA: a CUstream or cudaStream_t of the device's primary context.
  void *stream = nullptr;
  /// CPU: zero means the Jit's number.
  int threads = 0;
  /// Emulator: zero runs blocks and warps in order, and any other value
  /// shuffles them.
  uint64_t emulatorSeed = 0;
  /// Emulator: receives the counts of this run.
  EmulatorCounters *emulatorCounters = nullptr;
  /// If false, boundaries, slots, positions and spans in host memory go
  /// unchecked, as those on a GPU always do, and bad ones give NaN.
  bool checkBoundaries = true;
  /// CUDA and emulator: this run's counts are added to it.
  TensorMapCounters *tensorMapCounters = nullptr;
};

/// A compiled function, loaded on one device. Copies share it, and it may
/// outlive its Jit.
class GDN_API Program {
public:
  // A move is a copy, so no Program is ever empty.
  Program(const Program &) = default;
  Program &operator=(const Program &) = default;

  const std::string &getName() const;
  const std::vector<TensorSpec> &getInputs() const;
  const std::vector<TensorSpec> &getResults() const;

  /// Never "auto": "cpu", "cpu:MODEL", "cuda:N" or "emu:TARGET".
  const std::string &getDevice() const;
  /// Where its tensors must be. The emulator works on host memory.
  DLDevice getDLDevice() const;
  CompileInfo getCompileInfo() const;

  /// Checks the inputs' types and sizes but reads no tensor, so `data` may be
  /// null. Inputs with a last stride other than 1, or with misaligned rows,
  /// need a variant of the program, which is compiled here or in `run`.
  Sizes getSizes(Tensors inputs) const;
  /// The same, but it reuses the memory of `sizes`.
  void getSizes(Tensors inputs, Sizes &sizes) const;

  /// Takes what `getSizes` does. It reads and checks the integer inputs that
  /// lie in host memory, whatever the device; a count that needs any other is
  /// unknown.
  RunCost getCost(Tensors inputs) const;

  /// Makes the checks of `run` on inputs in host memory, whatever the device.
  /// Bad boundaries can so be refused before they are copied to a GPU.
  void checkHostInputs(Tensors inputs) const;

  /// Checks all arguments, and only then launches. Inputs may have any strides,
  /// and only those that are in place are written. Results are dense. Nothing
  /// that is written may overlap itself, another tensor or the workspace. On a
  /// GPU the work is only queued; on the CPU and the emulator it is done on
  /// return.
  void run(Tensors inputs, Tensors results, Workspace workspace = {},
           const RunOptions &options = {}) const;

  class Impl;

private:
  friend class Jit;
  Program(std::shared_ptr<Impl> impl, CompileInfo info);

  std::shared_ptr<Impl> impl;
  CompileInfo info;
};

/// A program's machine code, which no device has loaded.
struct Precompiled {
  /// A cubin, or an object file for a CPU.
  std::string code;
  /// Empty for a CPU.
  std::string ptx;
  CompileInfo info;
};

//===----------------------------------------------------------------------===//
// The compiler and its cache
//===----------------------------------------------------------------------===//

enum class CacheMode : uint8_t { ReadWrite, ReadOnly, Off };
enum class LogLevel : uint8_t { Info, Warning };

/// The environment is read once, when the Jit is made.
struct JitOptions {
  /// Empty means GDN_CACHE_DIR, else $XDG_CACHE_HOME/gdn, else
  /// $HOME/.cache/gdn.
  std::string cacheFolder;
  /// Of the cache on disk. Programs are always kept in memory.
  CacheMode cacheMode = CacheMode::ReadWrite;
  uint64_t cacheBoundBytes = uint64_t(1) << 30;
  /// Receives the text of every stage. Empty means GDN_DUMP_DIR, else nowhere.
  /// Stages must run to be dumped, so this turns off reading the disk cache.
  std::string dumpFolder;
  /// For CPU programs. Zero means GDN_NUM_THREADS, else all usable cores.
  int threads = 0;
  /// Hears why a lookup missed, and of trouble with the cache. Any thread may
  /// call it, for as long as the Jit or one of its programs lives.
  std::function<void(LogLevel, std::string_view)> log;
};

struct CompileOptions {
  /// "auto" (the first GPU that can be used, else the CPU), "cpu",
  /// "cpu:MODEL", "cuda", "cuda:N" or "emu:TARGET".
  std::string device = "auto";
  /// A family of schedules, such as "mma". Empty means the target's default.
  std::string schedule;
  /// What diagnostics call the text.
  std::string fileName = "<string>";
};

/// Counts since the Jit was made, variants for strided inputs included.
struct CacheCounters {
  /// Those that succeeded.
  uint64_t compiles = 0;
  uint64_t memoryHits = 0;
  uint64_t diskHits = 0;
  uint64_t diskWrites = 0;
  /// Entries that were damaged, or could not be read, written or loaded.
  uint64_t diskFailures = 0;
};

struct CacheEntry {
  std::string path;
  uint64_t bytes = 0;
  /// When it was last written or used, in seconds since 1970.
  int64_t lastUsed = 0;
  /// Empty if the entry has a problem.
  std::string program, target;
  /// Why the entry cannot be used, or empty.
  std::string problem;
};

/// Copies share one cache.
class GDN_API Jit {
public:
  Jit();
  explicit Jit(JitOptions options);
  Jit(const Jit &) = default;
  Jit &operator=(const Jit &) = default;

  /// `ir` is `gdn` or `tile` text with exactly one `func.func`.
  Program compile(std::string_view ir,
                  const CompileOptions &options = {}) const;
  Program compile(const CausalConv1d &op,
                  const CompileOptions &options = {}) const;
  Program compile(const ChunkGatedDeltaRule &op,
                  const CompileOptions &options = {}) const;
  Program compile(const CausalConv1dBackward &op,
                  const CompileOptions &options = {}) const;
  Program compile(const GatedDeltaRuleBackward &op,
                  const CompileOptions &options = {}) const;
  Program compile(const CausalConv1dUpdate &op,
                  const CompileOptions &options = {}) const;
  Program compile(const RecurrentGatedDeltaRule &op,
                  const CompileOptions &options = {}) const;
  Program compile(const ExtendDeltaRule &op,
                  const CompileOptions &options = {}) const;
  Program compile(const DeltaRuleSummary &op,
                  const CompileOptions &options = {}) const;
  Program compile(const DeltaRuleSummaryBackward &op,
                  const CompileOptions &options = {}) const;
  Program compile(const DeltaRuleFold &op,
                  const CompileOptions &options = {}) const;
  Program compile(const RoundLimbs &op,
                  const CompileOptions &options = {}) const;

  /// The size of a row of that program's pool. It compiles nothing.
  size_t getSlotBytes(const ExtendDeltaRule &op,
                      const CompileOptions &options = {}) const;

  /// Compiles into the cache with no device, and ignores `options.device`.
  /// `target` is "cpu", "cpu:MODEL", or a GPU's such as "sm_90a".
  Precompiled precompile(std::string_view ir, std::string_view target,
                         const CompileOptions &options = {}) const;

  /// The options, with the environment and the defaults filled in. The cache
  /// folder stays empty if nothing names one.
  const JitOptions &getOptions() const;

  CacheCounters getCacheCounters() const;
  /// The entries on disk, most recently used first.
  std::vector<CacheEntry> listCache() const;
  /// Those entries that have a problem.
  std::vector<CacheEntry> verifyCache() const;
  /// Deletes the entries on disk, and no other file. Returns how many.
  size_t clearCache() const;

  class Impl;

private:
  std::shared_ptr<Impl> impl;
};

} // namespace gdn

#endif // GDN_JIT_H
