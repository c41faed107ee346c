#include "Gpus.h"

#include "gdn/Runtime/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace gdn;

static constexpr GpuPeak kPeaks[] = {
    {"A100", 312},      {"A100 PCIe", 312}, {"H100 SXM", 989},
    {"H100 PCIe", 756}, {"H100 NVL", 835},  {"H200", 989},
    {"H800", 989},      {"H20", 148},       {"L40S", 362},
    {"B200", 2250},     {"GB200", 2500},    {"RTX 4090", 165},
};

/// Without separators, brands and memory. SXM is the form that goes unsaid.
static std::string getKey(llvm::StringRef name) {
  static const llvm::Regex noise(
      "nvidia|geforce|sxm[0-9]?|hbm[0-9]e?|[ _-][0-9]+gb|[ _-]");
  std::string key = name.lower();
  while (noise.match(key))
    key = noise.sub("", key);
  return key;
}

llvm::Expected<GpuPeak> gdn::findGpuPeak(llvm::StringRef name) {
  std::string key = getKey(name);
  std::vector<llvm::StringRef> known;
  for (const GpuPeak &peak : kPeaks) {
    if (getKey(peak.name) == key)
      return peak;
    known.push_back(peak.name);
  }
  return makeFailure(ErrorKind::InvalidArgument,
                     "the GPU '{0}' is not among the known ones: {1}; for "
                     "another, give its peak in TFLOP/s",
                     name, llvm::join(known, ", "));
}
