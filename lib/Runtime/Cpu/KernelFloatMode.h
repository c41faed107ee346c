// The floating-point mode in which kernels run.

#ifndef GDN_LIB_RUNTIME_CPU_KERNELFLOATMODE_H
#define GDN_LIB_RUNTIME_CPU_KERNELFLOATMODE_H

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace gdn {

/// While this lives, its thread rounds to nearest, traps on nothing and flushes
/// denormals to zero. Strong decay makes denormals, which can cost a hundred
/// cycles each. The whole mode is set, so that a result cannot depend on which
/// thread computed it.
class KernelFloatMode {
public:
  KernelFloatMode() : saved(read()) { write(kMode); }
  ~KernelFloatMode() { write(saved); }
  KernelFloatMode(const KernelFloatMode &) = delete;
  KernelFloatMode &operator=(const KernelFloatMode &) = delete;

private:
#if defined(__x86_64__)
  static constexpr uint64_t kDenormalsAreZero = 0x40;
  static constexpr uint64_t kMode =
      _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | kDenormalsAreZero;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kMode = 1 << 24; // FPCR.FZ
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" ::"r"(mode)); }
#else
  // Target::parse refuses this processor, so no kernel runs on it.
  static constexpr uint64_t kMode = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t) {}
#endif

  uint64_t saved;
};

} // namespace gdn

#endif // GDN_LIB_RUNTIME_CPU_KERNELFLOATMODE_H
