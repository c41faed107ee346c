// Turns a target's name into the facts that the back ends need.

#include "gdn/Runtime/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/TargetParser/X86TargetParser.h"

#include <utility>

using namespace llvm;
using namespace gdn;

ArrayRef<Target> Target::getCudaTargets() {
  static const Target targets[] = {{"sm_80", 80, false, false, 166912},
                                   {"sm_86", 86, false, false, 101376},
                                   {"sm_89", 89, false, false, 101376},
                                   {"sm_90a", 90, true, true, 232448},
                                   {"sm_100", 100, true, false, 232448},
                                   {"sm_120", 120, true, false, 101376}};
  return targets;
}

static std::string listCudaTargets() {
  return join(map_range(Target::getCudaTargets(),
                        [](const Target &target) { return target.name; }),
              ", ");
}

/// Every feature of an x86 model, the implied ones included.
static StringMap<bool> getModelFeatures(StringRef model) {
  SmallVector<StringRef> listed;
  X86::getFeaturesForCPU(model, listed);
  StringMap<bool> features;
  for (StringRef feature : listed) {
    features[feature] = true;
    X86::updateImpliedFeatures(feature, /*Enabled=*/true, features);
  }
  return features;
}

static Expected<Target> describeCpu(const Triple &triple, StringRef model,
                                    const StringMap<bool> &features) {
  Target target{.name = "cpu", .triple = triple.str(), .cpu = model.str()};
  if (triple.getArch() == Triple::x86_64) {
    // Without these, fused multiply-adds and f16 would be library calls.
    for (StringRef feature : {"avx2", "fma", "f16c"})
      if (!features.lookup(feature))
        return createStringError("the CPU back end needs AVX2, FMA and F16C "
                                 "(x86-64-v3), but the processor '" +
                                 model + "' lacks " + feature.upper());
    target.vectorBits = features.lookup("avx512bw") ? 512 : 256;
  } else if (triple.getArch() == Triple::aarch64) {
    target.vectorBits = 128;
  } else {
    return createStringError(
        "the CPU back end needs x86-64 or AArch64, but this machine is " +
        triple.getArchName());
  }

  // A feature that is off is listed too: a virtual machine may hide some that
  // its model implies.
  SmallVector<std::string> flags;
  for (const auto &[feature, enabled] : features)
    flags.push_back((enabled ? "+" : "-") + feature.str());
  sort(flags);
  target.features = join(flags, ",");
  return target;
}

static Expected<Target> parseCpuModel(StringRef model) {
  Triple triple(sys::getProcessTriple());
  if (triple.getArch() != Triple::x86_64)
    return createStringError("a processor model such as '" + model +
                             "' can only be named on x86-64; use 'cpu'");
  if (X86::parseArchX86(model, /*Only64Bit=*/true) == X86::CK_None)
    return createStringError("unknown processor model '" + model +
                             "'; expected one of LLVM's names, such as "
                             "x86-64-v3, x86-64-v4 or znver4");
  return describeCpu(triple, model, getModelFeatures(model));
}

Expected<Target> Target::parse(StringRef name) {
  if (name == "cpu")
    return describeCpu(Triple(sys::getProcessTriple()), sys::getHostCPUName(),
                       sys::getHostCPUFeatures());
  if (StringRef model = name; model.consume_front("cpu:"))
    return parseCpuModel(model);
  for (const Target &target : getCudaTargets())
    if (target.name == name)
      return target;

  StringRef digits = name;
  unsigned capability = 0;
  if (digits.consume_front("sm_") && !digits.consumeInteger(10, capability) &&
      std::cmp_less(capability, getCudaTargets().front().capability))
    return createStringError(
        name +
        " is too old: the kernels need the bf16 tensor cores and asynchronous "
        "copies of sm_80 (Ampere) or later; the GPU targets are " +
        listCudaTargets());
  return createStringError("unknown target '" + name +
                           "'; expected cpu, cpu:MODEL or one of " +
                           listCudaTargets());
}
