// `gdn doctor`: what this machine has, and whether the kernels work on it.

#include "ExtendCheck.h"
#include "Invocation.h"
#include "KernelChecks.h"
#include "ProgramText.h"
#include "Report.h"

#include "gdn/Runtime/Cuda/Driver.h"
#include "gdn/Target/Cuda/Nvrtc.h"
#include "gdn/Tools/Commands.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/ThreadPool.h"

using namespace gdn;
using namespace gdn::cli;
using llvm::formatv;

static bool haveSameBits(const HostTensor &a, const HostTensor &b) {
  return std::memcmp(a.getData(), b.getData(), a.getNumBytes()) == 0;
}

/// Prints one line, and returns whether the check passed.
static bool runCheck(const KernelCheck &check, const Jit &jit,
                     const CompileOptions &options, TensorMapCounters &maps) {
  if (check.extended) {
    int64_t differing = countExtendDifferences(*check.extended, jit, options);
    printLine(differing ? "FAILED" : "ok",
              formatv("{0}  {1} values differ from the chunked form's",
                      check.label, differing));
    return differing == 0;
  }
  ProgramText source(options.fileName, check.ir);
  Program program = jit.compile(check.ir, options);
  std::vector<HostTensor> inputs =
      source.makeRandomInputs(program, check.lengths, 0);
  Invocation invocation(program, inputs);
  invocation.run({.tensorMapCounters = &maps});
  std::vector<HostTensor> results = invocation.download();
  invocation.restoreInputs();
  invocation.run({.emulatorSeed = 1});
  bool repeats = llvm::equal(results, invocation.download(), haveSameBits);

  std::vector<reference::Comparison> comparisons =
      source.check(inputs, results);
  auto worst = llvm::max_element(comparisons, [](const auto &a, const auto &b) {
    return std::pair(!a.passes(), a.error / a.limit) <
           std::pair(!b.passes(), b.error / b.limit);
  });
  bool passed = worst->passes() && repeats;
  printLine(passed ? "ok" : "FAILED",
            check.label + "  " + formatComparison(*worst) +
                (repeats ? "" : ", and a second run gave other bits"));
  return passed;
}

/// Returns how many checks failed.
static int checkDevice(const Jit &jit, const CompileOptions &options) {
  llvm::outs() << "\nChecking the kernels on " << options.device << "\n";
  std::vector<KernelCheck> checks = getKernelChecks();
  // The other cores compile ahead. A check that meets an error reports it.
  llvm::DefaultThreadPool compilers(llvm::hardware_concurrency());
  for (const KernelCheck &check : checks)
    compilers.async([&] {
      try {
        jit.compile(check.ir, options);
      } catch (const Error &) {
      }
    });

  int failures = 0;
  TensorMapCounters maps;
  for (const KernelCheck &check : checks) {
    try {
      failures += !runCheck(check, jit, options, maps);
    } catch (const Error &error) {
      // Anything else would fail each of the remaining checks alike.
      if (error.getKind() != ErrorKind::Device &&
          error.getKind() != ErrorKind::Internal)
        throw;
      printLine("FAILED", check.label + "  " + error.what());
      ++failures;
    }
  }
  if (maps.encoded + maps.refused > 0)
    printLine("tma",
              formatv("the driver encoded {0} tensor maps, and refused {1}",
                      maps.encoded, maps.refused));
  llvm::outs() << formatv("{0} of {1} checks passed\n",
                          checks.size() - failures, checks.size());
  return failures;
}

static void reportCpu() {
  Target target = valueOrThrow(Target::parse("cpu"));
  printLine("cpu", formatv("{0}, {1}, vectors of {2} bits", target.triple,
                           target.cpu, target.vectorBits));
}

/// Shows the NVRTC that the driver's GPUs get, if it has any.
static void reportNvrtc(const DriverInfo &driver) {
  llvm::Expected<std::string> path = Nvrtc::getPath(
      driver.gpus.empty() ? std::nullopt : std::optional(driver.version));
  llvm::Expected<const Nvrtc &> nvrtc =
      path ? Nvrtc::get(*path) : path.takeError();
  printLine("nvrtc", nvrtc ? nvrtc->getVersion() + ", " + *path
                           : toString(nvrtc.takeError()));
}

/// Fills in `driver`, or returns why it cannot.
static std::string reportDriver(DriverInfo &driver) {
  if (llvm::Error error = describeDriver().moveInto(driver)) {
    std::string problem = toString(std::move(error));
    printLine("driver", problem);
    return problem;
  }
  printLine("driver", formatv("CUDA {0}.{1}, {2}", driver.version / 1000,
                              driver.version % 1000 / 10, driver.path));
  return "";
}

/// Returns the devices that can be used.
static std::vector<std::string> reportGpus(llvm::ArrayRef<GpuInfo> gpus) {
  if (gpus.empty())
    printLine("gpu", "none");
  std::vector<std::string> usable;
  for (auto [index, gpu] : llvm::enumerate(gpus)) {
    std::string device = formatv("cuda:{0}", index);
    printLine("gpu",
              formatv("{0}: {1}, compute capability {2}.{3}, {4} SMs, {5}",
                      device, gpu.name, gpu.capability / 10,
                      gpu.capability % 10, gpu.multiprocessors,
                      formatBytes(gpu.memoryBytes)));
    if (gpu.target.empty()) {
      printLine("", "cannot be used: " + gpu.refusal);
      continue;
    }
    printLine("", "runs the " + llvm::Twine(gpu.usesPtx ? "PTX" : "cubin") +
                      " for " + gpu.target);
    usable.push_back(device);
  }
  return usable;
}

const char *cli::getVersion() {
  return GDN_VERSION " (MLIR " LLVM_VERSION_STRING ")";
}

bool cli::examine(const JitOptions &jitOptions, CompileOptions options) {
  options.fileName = "<doctor>";
  Jit jit(jitOptions);
  const std::string &folder = jit.getOptions().cacheFolder;
  printLine("gdn", getVersion());
  printLine("cache", folder.empty() ? "in memory only" : folder);
  reportCpu();
  DriverInfo driver;
  std::string driverProblem = reportDriver(driver);
  reportNvrtc(driver);
  const std::vector<GpuInfo> &gpus = driver.gpus;
  std::vector<std::string> devices = reportGpus(gpus);

  if (options.device != "auto") {
    devices = {valueOrThrow(Device::get(options.device))->getName()};
  } else if (!driverProblem.empty() && cuda::Driver::isInstalled()) {
    throw Error(ErrorKind::Unavailable, driverProblem);
  } else if (gpus.empty()) {
    llvm::outs() << "\nThere is no GPU, so no kernel was checked. --device cpu "
                    "or --device emu:sm_80\nruns the checks without one.\n";
  } else if (devices.empty()) {
    throw Error(ErrorKind::Unavailable,
                "no GPU can be used: " + gpus.front().refusal);
  }

  int failures = 0;
  for (const std::string &device : devices) {
    options.device = device;
    failures += checkDevice(jit, options);
  }
  if (failures > 0)
    llvm::errs() << "gdn: " << failures << " checks failed\n";
  return failures == 0;
}
