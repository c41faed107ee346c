// Plain C++ that is compiled for the GPU and for the host. Every operation is
// fully specified, so the two must agree in every bit.

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define PORTABLE __device__
#else
#define PORTABLE
#endif

/// Gives each result a slot of its own, so that a test can name the one
/// that differs. NaNs, whose bits are not portable, are stored as zero.
struct Results {
  template <typename T>
  PORTABLE void add(T value) {
    uint64_t bits = 0;
    if (value == value)
      memcpy(&bits, &value, sizeof(T));
    *next++ = bits;
  }

  uint64_t *next;
};

template <typename T>
PORTABLE T fromBits(uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
PORTABLE void testIntegers(T a, T b, Results &out) {
  constexpr unsigned bits = 8 * sizeof(T);
  T divisor = b == 0 || b == T(-1) ? 3 : b;
  out.add(T(uint64_t(a) * uint64_t(b) + 7));
  out.add(T(a / divisor));
  out.add(T(a % T(divisor >> bits / 2 & 0x3e | 1)));
  out.add(T(a / 7));
  out.add(T(a >> (b & (bits - 1))));
  out.add(T(uint64_t(a) << (b & (bits - 1))));
  out.add(T((a >> 3 & 0xf) | (b & ~0xf)));
  out.add(a < b ? a : T(a ^ b));
  out.add(a > b ? a : b);
  out.add(int64_t(a));
  out.add(float(a));
  out.add(double(a));
}

template <typename T>
PORTABLE void testFloats(T a, T b, Results &out) {
  out.add(a + b);
  out.add(a * b);
  out.add(a / b);
  out.add(std::fma(a, b, a));
  out.add(std::sqrt(a));
  out.add(std::floor(a));
  out.add(std::rint(b));
  out.add(std::copysign(a, b));
  out.add(std::fmod(a, b));
  out.add(float(a));
  out.add(double(a));
  out.add((a < b) + 2 * (a >= b) + 4 * (a != b) + 8 * !(a <= b));
  out.add(std::fabs(a) < T(1e9) ? int32_t(a) : 0);
  out.add(std::fabs(a) < T(1e18) ? int64_t(a) : 0);
}

PORTABLE __attribute__((noinline)) uint32_t countSteps(uint32_t n,
                                                       uint32_t *peak) {
  uint32_t steps = 0;
  for (*peak = n; n > 1; ++steps) {
    if (n == 40)
      return steps + 1000;
    n = n % 2 ? 3 * n + 1 : n / 2;
    *peak = n > *peak ? n : *peak;
  }
  return steps;
}

PORTABLE const int16_t table[5] = {-3, 141, -59, 265, 35};

/// Divergent loops, a call, a switch and arrays that cannot be in registers.
PORTABLE void testControlFlow(uint64_t a, uint64_t b, Results &out) {
  uint32_t peak = 0;
  out.add(a & 1 ? countSteps(b % 500, &peak) : countSteps(27, &peak) + 1);
  out.add(peak);

  int8_t digits[20] = {};
  for (uint64_t rest = a; rest != 0; rest /= 20)
    digits[rest % 20] -= 3;
  out.add(digits[b % 20] * table[b % 5]);

  for (int i = 0; i < int(a % 7); ++i) {
    switch (b % 9) {
    case 0:
      b = b / (a | 1);
      break;
    case 1:
      b = ~b;
      [[fallthrough]];
    case 2:
      b += a >> i;
      break;
    case 3:
      b ^= b >> 9;
      continue;
    case 4:
      b = b % 1000003;
      break;
    case 5:
      b = b << 13 | b >> 51;
      break;
    case 6:
      b = uint32_t(b) << 5 | uint32_t(b) >> 27;
      break;
    case 7:
      b *= b;
      break;
    }
    b += 11;
  }
  out.add(b);
}

PORTABLE void testAll(uint64_t a, uint64_t b, Results out) {
  testIntegers<int8_t>(a, b, out);
  testIntegers<uint8_t>(a, b, out);
  testIntegers<int16_t>(a, b, out);
  testIntegers<uint16_t>(a, b, out);
  testIntegers<int32_t>(a, b, out);
  testIntegers<uint32_t>(a, b, out);
  testIntegers<int64_t>(a, b, out);
  testIntegers<uint64_t>(a, b, out);
  testFloats(fromBits<float>(a), fromBits<float>(b), out);
  testFloats(fromBits<double>(a), fromBits<double>(b), out);
  testFloats(float(int16_t(a)) / 8, float(int16_t(b)) / 2, out);
  testControlFlow(a, b, out);

  using Wide = unsigned __int128;
  Wide wide = Wide(a) * b + (Wide(b) << 64 | a) - (Wide(a) << 64 | b);
  out.add(uint64_t(wide));
  out.add(uint64_t(wide >> 64));
  out.add(uint64_t(__int128(int64_t(a)) * int64_t(b) >> 64));
}

constexpr int resultsPerCase = 160;

#ifdef __CUDACC__
extern "C" __global__ void run(const uint64_t *a, const uint64_t *b,
                               uint64_t *results, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count)
    testAll(a[i], b[i], {results + i * resultsPerCase});
}
#else
extern "C" void run(const uint64_t *a, const uint64_t *b, uint64_t *results,
                    int count) {
  for (int i = 0; i < count; ++i)
    testAll(a[i], b[i], {results + i * resultsPerCase});
}
#endif
