// Finds NVRTC's file. Loading it takes longer than a cache hit may.

#include "gdn/Target/Cuda/Nvrtc.h"

#include "llvm/ADT/StringExtras.h"

#include <dlfcn.h>
#include <filesystem>
#include <link.h>

using namespace llvm;
using namespace gdn;
using Path = std::filesystem::path;

static constexpr const char *kNames[] = {"libnvrtc.so.13", "libnvrtc.so.12"};

static StringRef getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

static Path getOwnFolder() {
  Dl_info info;
  if (!dladdr(kNames, &info))
    return {};
  std::error_code ignored;
  return canonical(Path(info.dli_fname), ignored).parent_path();
}

static void addWheelFolders(const Path &environment,
                            std::vector<Path> &folders) {
  std::error_code error;
  for (std::filesystem::directory_iterator python(environment / "lib", error),
       end;
       !error && python != end; python.increment(error))
    if (python->path().filename().string().starts_with("python"))
      for (const char *wheel : {"cu13", "cuda_nvrtc"})
        folders.push_back(python->path() / "site-packages/nvidia" / wheel /
                          "lib");
}

static std::vector<Path> getFolders() {
  std::vector<Path> folders;
  for (const char *toolkit : {"CUDA_HOME", "CUDA_PATH"})
    if (StringRef root = getVariable(toolkit); !root.empty())
      folders.push_back(Path(root.str()) / "lib64");
  for (StringRef folder : split(getVariable("LD_LIBRARY_PATH"), ':'))
    if (!folder.empty())
      folders.emplace_back(folder.str());
  folders.emplace_back("/usr/local/cuda/lib64");
  for (const char *environment : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    if (StringRef root = getVariable(environment); !root.empty()) {
      folders.push_back(Path(root.str()) / "lib");
      addWheelFolders(root.str(), folders);
    }
  if (Path own = getOwnFolder(); !own.empty()) {
    folders.push_back(own);
    // In a checkout we are build/lib, and the scripts put the wheel in .venv.
    addWheelFolders(own.parent_path().parent_path() / ".venv", folders);
  }
  return folders;
}

Expected<std::string> Nvrtc::getPath() {
  std::error_code ignored;
  if (StringRef given = getVariable("GDN_NVRTC"); !given.empty()) {
    if (!is_regular_file(Path(given.str()), ignored))
      return createStringError("cannot find NVRTC: GDN_NVRTC is '" + given +
                               "', which is not a file");
    return absolute(Path(given.str()), ignored).string();
  }
  for (const Path &folder : getFolders())
    for (const char *name : kNames)
      if (is_regular_file(folder / name, ignored))
        return (folder / name).string();

  // Only the loader knows what its own cache holds.
  for (const char *name : kNames) {
    link_map *map = nullptr;
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    if (library &&
        dlinfo(library, RTLD_DI_LINKMAP, static_cast<void *>(&map)) == 0)
      return map->l_name;
  }
  return createStringError(
      "cannot find NVRTC (libnvrtc.so.13 or .12), which compiles for GPUs and "
      "the emulator. Install a CUDA toolkit, run 'pip install "
      "nvidia-cuda-nvrtc' in an active virtual environment, or set GDN_NVRTC "
      "to the library's file");
}

Expected<std::string> Nvrtc::getIdentity() {
  Expected<std::string> path = getPath();
  if (!path)
    return path.takeError();
  std::error_code error;
  Path file = canonical(Path(*path), error);
  uintmax_t size = error ? 0 : file_size(file, error);
  if (error)
    return createStringError("cannot read " + *path + ": " + error.message());
  return file.filename().string() + " " + std::to_string(size);
}
