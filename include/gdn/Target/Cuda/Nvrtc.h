// NVIDIA's run-time compiler, found and loaded on first use.

#ifndef GDN_TARGET_CUDA_NVRTC_H
#define GDN_TARGET_CUDA_NVRTC_H

#include "gdn/Runtime/Target.h"
#include "gdn/Target/Cuda/CudaSource.h"

namespace gdn {

class Nvrtc {
public:
  /// The library's file: the one that GDN_NVRTC names, or else the first found
  /// in a toolkit, on the loader's path, or in NVIDIA's wheel. A driver cannot
  /// load what a later major version makes, so given a `driverVersion`, as in
  /// 12040, those are left out.
  static llvm::Expected<std::string>
  getPath(std::optional<int> driverVersion = std::nullopt);
  /// Tells one build of NVRTC from another, without the time to load it.
  static llvm::Expected<std::string> getIdentity(const std::string &path);
  /// Each file is loaded once, and stays.
  static llvm::Expected<const Nvrtc &> get(const std::string &path);
  /// The one that `getPath()` finds.
  static llvm::Expected<const Nvrtc &> get();

  /// As in "13.0".
  std::string getVersion() const;

  /// Sees the embedded headers and no other file.
  llvm::Expected<Binary> compile(const CudaSource &source, const Target &target,
                                 std::string *log = nullptr) const;
  /// The PTX that `compile` gives, without the time that its cubin takes.
  llvm::Expected<Binary> compileToPtx(const CudaSource &source,
                                      const Target &target) const;

private:
  using Program = struct OpaqueProgram *;

  llvm::Expected<Binary> run(const CudaSource &source, const Target &target,
                             bool makesCubin, std::string *log) const;
  llvm::Error load(const std::string &path);
  bool knows(int capability) const;

  int major = 0, minor = 0;

  // These return an nvrtcResult, which is 0 for success.
  int (*version)(int *, int *);
  int (*getNumSupportedArchs)(int *);
  int (*getSupportedArchs)(int *);
  int (*createProgram)(Program *, const char *, const char *, int,
                       const char *const *, const char *const *);
  int (*destroyProgram)(Program *);
  int (*compileProgram)(Program, int, const char *const *);
  const char *(*getErrorString)(int);

  /// A pair of functions that give the size and the bytes of one output.
  struct Output {
    int (*getSize)(Program, size_t *);
    int (*getBytes)(Program, char *);

    std::string read(Program program) const;
  } programLog, ptx, cubin;
};

} // namespace gdn

#endif // GDN_TARGET_CUDA_NVRTC_H
