// A place where programs run: the CPU, a GPU or an emulated GPU.
//
// Errors are those of Failure.h, so `valueOrThrow` keeps their kind.

#ifndef GDN_RUNTIME_DEVICE_H
#define GDN_RUNTIME_DEVICE_H

#include "gdn/Runtime/Failure.h"
#include "gdn/Runtime/Target.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace gdn {

struct Binary;
class Executable;

/// Device memory, aligned to at least 256 bytes. It may not outlive its Device.
using DeviceBuffer = std::unique_ptr<void, std::function<void(void *)>>;

class Device {
public:
  /// Takes the names of CompileOptions::device but "auto".
  static llvm::Expected<std::shared_ptr<Device>> get(llvm::StringRef name);
  virtual ~Device();

  /// "cpu", "cpu:MODEL", "cuda:N" or "emu:TARGET".
  const std::string &getName() const { return name; }
  const Target &getTarget() const { return target; }
  DLDevice getDLDevice() const { return place; }
  bool isEmulated() const {
    return target.isCuda() && place.device_type == kDLCPU;
  }

  // A Program allocates and copies nothing, so these are for tools and tests.
  // The defaults work on host memory.

  /// Never null, even for zero bytes.
  virtual llvm::Expected<DeviceBuffer> allocate(size_t bytes);
  virtual llvm::Error upload(void *to, const void *from, size_t bytes);
  /// Comes after the work on the default stream.
  virtual llvm::Error download(void *to, const void *from, size_t bytes);
  /// Waits for all queued work, and reports a kernel's fault.
  virtual llvm::Error synchronize();
  /// The milliseconds that the device takes for what `work` puts on the default
  /// stream. Waits for it. `work` may throw.
  virtual llvm::Expected<double> time(llvm::function_ref<void()> work);

  virtual llvm::Expected<std::unique_ptr<Executable>>
  load(const Binary &binary) = 0;

protected:
  Device(std::string name, Target target, DLDevice place = {kDLCPU, 0})
      : name(std::move(name)), target(std::move(target)), place(place) {}

private:
  std::string name;
  Target target;
  DLDevice place;
};

struct GpuInfo {
  std::string name;
  /// As in 86.
  int capability = 0;
  int multiprocessors = 0;
  uint64_t memoryBytes = 0;
  /// The most shared memory that one block can have.
  int64_t sharedBytes = 0;
  /// What programs for it are compiled for, or empty if it cannot be used.
  std::string target;
  /// The driver compiles the target's PTX, since its cubin would not run.
  bool usesPtx = false;
  /// Why it cannot be used.
  std::string refusal;
};

struct DriverInfo {
  /// The file that was loaded.
  std::string path;
  /// The newest CUDA that it supports, as in 12040 for 12.4.
  int version = 0;
  /// Element N is the device "cuda:N". There may be none.
  std::vector<GpuInfo> gpus;
};

/// Fails with ErrorKind::Unavailable if there is no driver or it cannot start.
llvm::Expected<DriverInfo> describeDriver();

} // namespace gdn

#endif // GDN_RUNTIME_DEVICE_H
