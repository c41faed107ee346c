// Debian's LLVM names its temporary files with arc4random, the one function of
// glibc 2.36 that libgdn would need. With a private one, the bundle also runs
// on the 2.35 of Ubuntu 22.04, which many GPU hosts have.

#include <cstdint>
#include <random>

extern "C" uint32_t arc4random() noexcept { return std::random_device()(); }
