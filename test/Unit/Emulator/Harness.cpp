//===- Harness.cpp - Runs fragments of PTX in tests -----------------------===//

#include "Harness.h"

#include <numeric>

namespace gdn::emu::test {

static constexpr uint64_t numSeeds = 12;

Outcome toOutcome(llvm::Error error) {
  Outcome outcome;
  llvm::handleAllErrors(std::move(error), [&](const Fault &fault) {
    outcome = {fault.getKind(), fault.message(), fault.getLine()};
  });
  return outcome;
}

testing::AssertionResult succeeds(const Outcome &outcome) {
  return testing::AssertionResult(!outcome.fault) << outcome.message;
}

testing::AssertionResult faults(const Outcome &outcome, FaultKind kind,
                                llvm::StringRef text) {
  if (!outcome.fault)
    return testing::AssertionFailure() << "there was no fault";
  return testing::AssertionResult(
             outcome.fault == kind &&
             llvm::StringRef(outcome.message).contains(text))
         << "fault of kind " << int(*outcome.fault) << ": " << outcome.message;
}

std::string spin(const std::string &barrier, const std::string &parity) {
  return "{ again: mbarrier.try_wait.parity.shared.b64 %p7, [" + barrier +
         "], " + parity + "; @!%p7 bra again; }\n";
}

Harness::Harness() {
  std::iota(in.begin(), in.end(), 0);
  resetMemory();
}

void Harness::resetMemory() {
  out = {};
  memory = GlobalMemory();
  memory.addBuffer("in", in.data(), sizeof(in), BufferKind::ReadOnly);
  memory.addBuffer("out", out.data(), sizeof(out), BufferKind::Uninitialized);
}

std::string Harness::wrap(llvm::StringRef body) const {
  return ".version 8.8\n.target " + target + "\n.address_size 64\n" + preamble +
         R"(
.visible .entry test(.param .u64 inParam, .param .u64 outParam) {
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; .reg .b64 %d<8>;
  .reg .b32 %t, %b, %mine; .reg .b64 %in, %out, %myIn, %myOut;
  .shared .align 16 .b8 smem[1024];
  mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
  ld.param.u64 %in, [inParam]; ld.param.u64 %out, [outParam];
  mad.wide.u32 %myIn, %t, 4, %in; mad.wide.u32 %myOut, %t, 4, %out;
  mov.u32 %mine, smem; mad.lo.u32 %mine, %t, 4, %mine;
)" + body.str() +
         "\n  ret;\n}\n";
}

Outcome Harness::runModule(llvm::StringRef ptx) {
  auto module = Module::load(llvm::cantFail(Device::get(target)), ptx);
  if (!module)
    return toOutcome(module.takeError());
  void *inAddress = in.data(), *outAddress = out.data();
  void *params[] = {&inAddress, &outAddress};
  auto counters = (*module)->launch("test", config, params, memory);
  if (!counters)
    return toOutcome(counters.takeError());
  return {.counters = *counters};
}

testing::AssertionResult Harness::alwaysSucceeds(llvm::StringRef body) {
  for (config.scheduleSeed = numSeeds; config.scheduleSeed != 0;) {
    --config.scheduleSeed;
    resetMemory();
    if (testing::AssertionResult result = succeeds(run(body)); !result)
      return result << "\nwith seed " << config.scheduleSeed;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Harness::alwaysFaults(llvm::StringRef body,
                                               FaultKind kind,
                                               llvm::StringRef text) {
  for (config.scheduleSeed = numSeeds; config.scheduleSeed != 0;) {
    --config.scheduleSeed;
    resetMemory();
    if (testing::AssertionResult result = faults(run(body), kind, text);
        !result)
      return result << "\nwith seed " << config.scheduleSeed;
  }
  return testing::AssertionSuccess();
}

} // namespace gdn::emu::test
