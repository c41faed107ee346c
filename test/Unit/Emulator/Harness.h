//===- Harness.h - Runs fragments of PTX in tests -------------------------===//

#ifndef GDN_TEST_UNIT_EMULATOR_HARNESS_H
#define GDN_TEST_UNIT_EMULATOR_HARNESS_H

#include "gdn/Emulator/Emulator.h"

#include <gtest/gtest.h>

#include <optional>

namespace gdn::emu::test {

struct Outcome {
  std::optional<FaultKind> fault;
  std::string message;
  unsigned line = 0;
  Counters counters;
};

Outcome toOutcome(llvm::Error error);

testing::AssertionResult succeeds(const Outcome &outcome);
/// Whether the outcome is a fault of that kind whose message has `text` in it.
testing::AssertionResult faults(const Outcome &outcome, FaultKind kind,
                                llvm::StringRef text = "");

/// PTX that waits for the phase of an mbarrier that has the given parity.
std::string spin(const std::string &barrier, const std::string &parity);

/// Runs a fragment as the body of a kernel that provides
///
///   %p0-7, %h0-7, %r0-15, %d0-7   predicates and 16-, 32- and 64-bit registers
///   %t, %b                        the thread's and the block's index
///   %in, %out                     the addresses of `in` and `out`
///   %myIn, %myOut                 the same, plus 4 * %t
///   smem, %mine                   1024 shared bytes, and `smem` + 4 * %t
///
/// `in` is read-only and counts up from 0; `out` starts uninitialised.
class Harness : public testing::Test {
protected:
  Harness();

  std::string wrap(llvm::StringRef body) const;
  Outcome runModule(llvm::StringRef ptx);
  Outcome run(llvm::StringRef body) { return runModule(wrap(body)); }

  /// Runs under several schedules, each with `out` uninitialised again.
  testing::AssertionResult alwaysSucceeds(llvm::StringRef body);
  testing::AssertionResult alwaysFaults(llvm::StringRef body, FaultKind kind,
                                        llvm::StringRef text = "");
  void resetMemory();

  std::string target = "sm_80";
  /// Goes before the kernel.
  std::string preamble;
  LaunchConfig config = {.block = {32}};
  alignas(32) std::array<uint32_t, 256> in = {};
  alignas(32) std::array<uint32_t, 256> out = {};
  GlobalMemory memory;
};

} // namespace gdn::emu::test

#endif // GDN_TEST_UNIT_EMULATOR_HARNESS_H
