// Compiles and runs kernels that tests give as text.

#ifndef GDN_TEST_UNIT_CPU_KERNELS_H
#define GDN_TEST_UNIT_CPU_KERNELS_H

#include "gdn/Runtime/Cpu/CpuModule.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <span>

namespace gdn::test {

using Floats = std::vector<float>;
using Slots = std::vector<int64_t>;
using Grid = std::array<int64_t, 3>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

Target getHost();
Binary compile(const std::string &text, const Target &target);

/// One kernel, compiled for every vector width that this machine can run.
class Kernel {
public:
  explicit Kernel(const std::string &text);

  /// Runs at every width, on one thread and on three, and expects the same bits
  /// in `output` each time. Every run starts from what `output` holds now.
  template <typename T>
  void run(std::vector<T> &output, const Slots &arguments,
           Grid grid = {1, 1, 1}) const {
    runAll(std::as_writable_bytes(std::span(output)), arguments, grid);
  }

private:
  void runAll(std::span<std::byte> output, Slots slots, Grid grid) const;

  std::vector<std::pair<std::string, std::unique_ptr<CpuModule>>> variants;
};

/// Replaces each `$name` in `text`.
std::string fill(std::string text,
                 const std::map<std::string, std::string> &values);

template <typename T>
int64_t addressOf(const std::vector<T> &values, int64_t offset = 0) {
  return reinterpret_cast<intptr_t>(values.data() + offset);
}

/// Uniform in [-1, 1), and the same for the same seed.
Floats makeRandom(size_t count, unsigned seed);

/// The first difference, as text, or nothing. A NaN equals a NaN, and the two
/// zeros differ.
std::string findDifference(const Floats &actual, const Floats &expected);

#define EXPECT_SAME_FLOATS(actual, expected)                                   \
  EXPECT_EQ(::gdn::test::findDifference(actual, expected), "")

} // namespace gdn::test

#endif // GDN_TEST_UNIT_CPU_KERNELS_H
