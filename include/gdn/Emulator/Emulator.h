//===- Emulator.h - Runs PTX on the CPU and checks it ---------------------===//
//
// The emulator knows the PTX ISA and nothing of the compiler above it.
//
//   Device device = cantFail(Device::get("sm_80"));
//   std::shared_ptr<const Module> module = cantFail(Module::load(device, ptx));
//   GlobalMemory memory;
//   memory.addBuffer("x", x, bytes, BufferKind::ReadOnly);
//   memory.addBuffer("y", y, bytes, BufferKind::Uninitialized);
//   void *params[] = {&x, &y};
//   Expected<Counters> cost = module->launch(
//       "copy", {.grid = {8}, .block = {128}}, params, memory);
//
//===----------------------------------------------------------------------===//

#ifndef GDN_EMULATOR_EMULATOR_H
#define GDN_EMULATOR_EMULATOR_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace gdn::emu {

struct Dim3 {
  bool operator==(const Dim3 &) const = default;

  uint32_t x = 1, y = 1, z = 1;
};

/// An emulated GPU: the limits that its driver would enforce.
struct Device {
  /// `target` is sm_80, sm_86, sm_89, sm_90a, sm_100 or sm_120.
  static llvm::Expected<Device> get(llvm::StringRef target);

  std::string target;
  /// Ten times the major version plus the minor one: 80, 86, ..., 120.
  unsigned computeCapability = 0;
  /// Bytes of static plus dynamic shared memory for a kernel that opts in.
  uint32_t maxSharedBytesOptIn = 0;
  /// The same for a kernel that does not.
  uint32_t maxSharedBytes = 48 * 1024;
  uint32_t maxThreadsPerBlock = 1024;
  Dim3 maxBlock = {1024, 1024, 64};
  Dim3 maxGrid = {0x7fffffff, 65535, 65535};
};

enum class FaultKind : uint8_t {
  InvalidPtx,    ///< Malformed, or not legal on the target.
  Unsupported,   ///< Possibly legal PTX that the emulator does not implement.
  InvalidLaunch, ///< What cuLaunchKernel would refuse.
  OutOfBounds,
  Misaligned,
  WriteToReadOnly,
  Uninitialized,
  MissingWait,
  SharedRace,
  GlobalRace,
  Deadlock,
  Divergence, ///< A warp-wide instruction that only part of the warp reached.
  Trap,
  MissingFence,      ///< No `wgmma.fence` or `fence.proxy.async`.
  BarrierMisuse,     ///< A phase overrun, or a broken count or life cycle.
  InvalidDescriptor, ///< Of a matrix in shared memory, or a tensor map.
};

/// The payload of every error that the emulator returns. Its message names the
/// kernel, block and thread, and ends with the PTX line's number and text.
class Fault : public llvm::ErrorInfo<Fault> {
public:
  static char ID;

  Fault(FaultKind kind, std::string text, unsigned line = 0)
      : kind(kind), text(std::move(text)), line(line) {}

  FaultKind getKind() const { return kind; }
  /// The PTX line, counted from 1, or 0 if no line is to blame.
  unsigned getLine() const { return line; }

  void log(llvm::raw_ostream &os) const override;
  std::error_code convertToErrorCode() const override;

private:
  FaultKind kind;
  std::string text;
  unsigned line;
};

enum class BufferKind : uint8_t {
  ReadOnly,
  ReadWrite,
  /// Writable, and reading a byte before it is written is a fault. For
  /// workspaces and outputs.
  Uninitialized,
};

class AddressSpace;

/// The host ranges that kernels may touch; a host address is its own global
/// address. Keep one object for all launches of a run: it remembers which bytes
/// have been written. One launch may use it at a time.
class GlobalMemory {
public:
  GlobalMemory();
  GlobalMemory(GlobalMemory &&) noexcept;
  GlobalMemory &operator=(GlobalMemory &&) noexcept;
  ~GlobalMemory();

  /// Buffers may be empty and may overlap, as views of one tensor do. An access
  /// is legal if a single buffer allows all of it.
  void addBuffer(llvm::StringRef name, const void *data, size_t bytes,
                 BufferKind kind);

  /// Forgets the buffers that start at `data`.
  void removeBuffer(const void *data);

  /// Records a write by the host, such as a copy or a memset.
  void markInitialized(const void *data, size_t bytes);

  /// Fails if a byte of the range is tracked and has never been written.
  llvm::Error checkInitialized(const void *data, size_t bytes) const;

private:
  friend class Module;
  std::unique_ptr<AddressSpace> space;
};

struct LaunchConfig {
  Dim3 grid, block;
  uint32_t dynamicSharedBytes = 0;
  /// The function attribute MAX_DYNAMIC_SHARED_SIZE_BYTES, or 0 if it was never
  /// set. A block needs it to use more than `Device::maxSharedBytes`.
  uint32_t maxDynamicSharedBytes = 0;
  /// 0 runs blocks and warps in order. Any other value shuffles both.
  uint64_t scheduleSeed = 0;
  /// A warp that runs more instructions than this is reported as a deadlock.
  uint64_t maxWarpInstructions = uint64_t(1) << 30;
};

/// What a launch cost. These are counts, never timings.
struct Counters {
  uint64_t globalBytesRead = 0;
  uint64_t globalBytesWritten = 0;
  /// Element `i` counts the threads' accesses of `1 << i` bytes.
  std::array<uint64_t, 6> globalReadsByWidth = {};
  std::array<uint64_t, 6> globalWritesByWidth = {};
  /// Two for each multiply-add.
  uint64_t tensorCoreFlops = 0;
  /// Passes through shared memory beyond those that an access of the same width
  /// needs at best.
  uint64_t bankConflicts = 0;
  /// Block-level barriers completed, summed over blocks.
  uint64_t barriers = 0;
  uint64_t warpInstructions = 0;
  /// `wgmma.mma_async` instructions, each counted once for its warpgroup.
  uint64_t warpgroupProducts = 0;
  /// Their bytes count as global bytes, but not among the accesses by width.
  uint64_t bulkCopies = 0;
  uint64_t mbarrierPhases = 0;
  /// The part of `bankConflicts` that loads cause.
  uint64_t loadBankConflicts = 0;

  Counters &operator+=(const Counters &other);
};

/// The arguments of cuTensorMapEncodeTiled, with its enums as their numbers.
/// The innermost dimension comes first in each array.
struct TensorMapArguments {
  int type = 0;
  uint32_t rank = 0;
  const void *address = nullptr;
  const uint64_t *sizes = nullptr;
  /// In bytes, for all dimensions but the innermost.
  const uint64_t *strides = nullptr;
  const uint32_t *box = nullptr;
  const uint32_t *elementStrides = nullptr;
  int interleave = 0, swizzle = 0, promotion = 0, fill = 0;
};

/// Fills the 128 bytes at `map`, or refuses what the driver would refuse. Only
/// the emulator can read the result.
llvm::Error encodeTensorMap(const Device &device,
                            const TensorMapArguments &arguments, void *map);

struct KernelInfo {
  std::string name;
  /// The size of each parameter, in order.
  std::vector<uint32_t> paramBytes;
  uint32_t staticSharedBytes = 0;
  /// Bytes of `.local` memory that each thread declares.
  uint32_t localBytes = 0;
};

struct Program;

/// Parsed and decoded PTX. It is immutable, so threads may share one.
class Module {
public:
  /// Refuses PTX that `device` could not run, and any instruction that the
  /// emulator does not implement, whether or not it would be reached.
  static llvm::Expected<std::shared_ptr<const Module>>
  load(const Device &device, llvm::StringRef ptx);

  ~Module();

  const Device &getDevice() const;

  /// Fails with the names of the kernels that do exist.
  llvm::Expected<const KernelInfo &> getKernel(llvm::StringRef name) const;

  /// Runs a kernel on the calling thread until it ends or faults. As for
  /// cuLaunchKernel, `params[i]` points at the value of parameter `i`.
  llvm::Expected<Counters> launch(llvm::StringRef kernel,
                                  const LaunchConfig &config,
                                  void *const *params,
                                  GlobalMemory &memory) const;

private:
  explicit Module(std::unique_ptr<Program> program);
  std::unique_ptr<Program> program;
};

} // namespace gdn::emu

#endif // GDN_EMULATOR_EMULATOR_H
