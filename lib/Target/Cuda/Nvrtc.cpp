#include "gdn/Target/Cuda/Nvrtc.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"

#include <clocale>
#include <dlfcn.h>
#include <filesystem>
#include <map>
#include <mutex>

using namespace llvm;
using namespace gdn;

/// NVRTC opens this library by name, which fails where the two are in a folder
/// that the loader does not search.
static void preloadBuiltins(const std::string &path, StringRef version) {
  std::filesystem::path builtins = std::filesystem::path(path).replace_filename(
      "libnvrtc-builtins.so." + version.str());
  dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
}

Error Nvrtc::load(const std::string &path) {
  void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library)
    return createStringError("cannot load NVRTC: " + Twine(dlerror()));

  const char *missing = nullptr;
  auto bind = [&]<typename Function>(Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function && !missing)
      missing = name;
  };
  bind(version, "nvrtcVersion");
  bind(getNumSupportedArchs, "nvrtcGetNumSupportedArchs");
  bind(getSupportedArchs, "nvrtcGetSupportedArchs");
  bind(createProgram, "nvrtcCreateProgram");
  bind(destroyProgram, "nvrtcDestroyProgram");
  bind(compileProgram, "nvrtcCompileProgram");
  bind(getErrorString, "nvrtcGetErrorString");
  bind(programLog.getSize, "nvrtcGetProgramLogSize");
  bind(programLog.getBytes, "nvrtcGetProgramLog");
  bind(ptx.getSize, "nvrtcGetPTXSize");
  bind(ptx.getBytes, "nvrtcGetPTX");
  bind(cubin.getSize, "nvrtcGetCUBINSize");
  bind(cubin.getBytes, "nvrtcGetCUBIN");
  if (missing)
    return createStringError(path + " is not NVRTC 12 or later: it has no " +
                             missing);

  if (version(&major, &minor) != 0 || major < 12)
    return createStringError(path + " is NVRTC " + getVersion() +
                             ", but 12.0 or later is needed");
  preloadBuiltins(path, getVersion());
  return Error::success();
}

Expected<const Nvrtc &> Nvrtc::get(const std::string &path) {
  static std::mutex mutex;
  // Leaked, since a thread may compile while static objects are destroyed.
  static auto *loaded = new std::map<std::string, Nvrtc>;
  std::lock_guard lock(mutex);
  if (auto known = loaded->find(path); known != loaded->end())
    return known->second;
  Nvrtc nvrtc;
  if (Error error = nvrtc.load(path))
    return error;
  return loaded->emplace(path, nvrtc).first->second;
}

Expected<const Nvrtc &> Nvrtc::get() {
  Expected<std::string> path = getPath();
  if (!path)
    return path.takeError();
  return get(*path);
}

std::string Nvrtc::getVersion() const {
  return formatv("{0}.{1}", major, minor);
}

bool Nvrtc::knows(int capability) const {
  int count = 0;
  getNumSupportedArchs(&count);
  std::vector<int> capabilities(count);
  getSupportedArchs(capabilities.data());
  return is_contained(capabilities, capability);
}

std::string Nvrtc::Output::read(Program program) const {
  size_t size = 0;
  if (getSize(program, &size) != 0)
    return {};
  std::string bytes(size, '\0');
  return getBytes(program, bytes.data()) == 0 ? bytes : std::string();
}

Expected<Binary> Nvrtc::compile(const CudaSource &source, const Target &target,
                                std::string *log) const {
  return run(source, target, /*makesCubin=*/true, log);
}

Expected<Binary> Nvrtc::compileToPtx(const CudaSource &source,
                                     const Target &target) const {
  return run(source, target, /*makesCubin=*/false, nullptr);
}

Expected<Binary> Nvrtc::run(const CudaSource &source, const Target &target,
                            bool makesCubin, std::string *log) const {
  if (!knows(target.capability))
    return createStringError("NVRTC " + getVersion() + " does not know " +
                             target.name + "; that takes 12.8 or later");

  // NVRTC before 12.6.2 leaves its thread in the C locale, after which Python
  // reads files as ASCII.
  scope_exit restoreLocale([own = uselocale(nullptr)] { uselocale(own); });

  std::vector<const char *> names, texts;
  for (const DeviceHeader &header : getDeviceHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  Program program = nullptr;
  if (int status = createProgram(&program, source.text.c_str(), "kernels.cu",
                                 int(names.size()), texts.data(), names.data()))
    return createStringError("NVRTC failed: " + Twine(getErrorString(status)));
  scope_exit destroy([&] { destroyProgram(&program); });

  // For a virtual architecture, such as compute_90a, NVRTC stops before ptxas.
  std::string architecture =
      formatv("--gpu-architecture={0}_{1}", makesCubin ? "sm" : "compute",
              StringRef(target.name).split('_').second);
  // The kernels spell out each fused multiply-add that they want.
  std::vector<const char *> options{architecture.c_str(),
                                    "--std=c++17",
                                    "--fmad=false",
                                    "--device-as-default-execution-space",
                                    "--no-source-include",
                                    "--disable-warnings",
                                    "--ptxas-options=--verbose"};
  if (std::pair(major, minor) >= std::pair(12, 9)) {
    // NVRTC's own cache would start the driver, and store what ours does.
    options.push_back("--no-cache");
    options.push_back("--ptxas-options=--split-compile=4");
  }

  int status = compileProgram(program, int(options.size()), options.data());
  auto readText = [&](const Output &output) {
    return StringRef(output.read(program)).rtrim('\0').str();
  };
  std::string report = readText(programLog);
  Binary binary{source.kernels, cubin.read(program), readText(ptx)};
  if (status != 0 || (makesCubin && binary.code.empty()) || binary.ptx.empty())
    return createStringError("NVRTC failed: " + Twine(getErrorString(status)) +
                             "\n" + report);
  if (log)
    *log = std::move(report);
  return binary;
}
