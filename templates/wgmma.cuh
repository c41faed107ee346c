// Products on groups of four warps, which must call these together. They take
// sm_90a. Registers are laid out as in mma.cuh, and a group owns 64 rows.

#pragma once

#include "memory.cuh"
#include "registers.cuh"

namespace gdn {

using Descriptor = unsigned long long;

/// A 16-bit operand in shared memory, in panels that are `Width` bytes wide and
/// `Rows` rows high. Its terms run along the rows, or else `Down` the columns.
template <bool Down, int Width, int Rows>
struct Panels {
  enum : int { kDown = Down };

  /// Of the element that is `outer` along the axis that is not summed.
  static constexpr GDN_DEVICE int getOffset(int outer, int term) {
    int row = Down ? term : outer, byte = 2 * (Down ? outer : term);
    return (byte / Width * Rows + row) * Width + byte % Width;
  }

  /// Takes an address in units of 16 bytes, like the two strides: that from
  /// panel to panel, and that from eight rows to the next eight.
  static GDN_DEVICE Descriptor describe(unsigned start) {
    constexpr unsigned kPanel = Down ? Rows * Width / 16 : 1;
    constexpr unsigned kSwizzle = Width == 128 ? 1 : Width == 64 ? 2 : 3;
    return Descriptor(kSwizzle << 30 | 8 * Width / 16) << 32 |
           (start + (kPanel << 16));
  }
};

GDN_DEVICE void renewFour(unsigned *to, const unsigned *from) {
  // Grids have one axis, but ptxas cannot know. So it keeps the copy, and has
  // it ready for the store, which never runs.
  unsigned zero = blockIdx.y;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    to[i] = from[i] ^ zero;
  asm volatile("{ .reg .pred never; setp.ne.u32 never, %0, 0;\n"
               "@never st.shared.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"r"(zero),
               "r"(to[0]), "r"(to[1]), "r"(to[2]), "r"(to[3]));
}

template <int... I>
GDN_DEVICE void renew(unsigned *to, const unsigned *from, Sequence<I...>) {
  (renewFour(to + 4 * I, from + 4 * I), ...);
}

/// A copy that ptxas can neither drop nor put off.
template <typename T, int N>
GDN_DEVICE void renew(Regs<T, N> &result, const Regs<T, N> &x) {
  renew(asPairs(result), asPairs(x), UpTo<N / 8>());
}

#define GDN_EACH_8(d, i)                                                       \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]),  \
      "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define GDN_EACH_16(d, i) GDN_EACH_8(d, i), GDN_EACH_8(d, i + 8)
#define GDN_EACH_32(d, i) GDN_EACH_16(d, i), GDN_EACH_16(d, i + 16)
#define GDN_EACH_64(d, i) GDN_EACH_32(d, i), GDN_EACH_32(d, i + 32)
#define GDN_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define GDN_NAMES_16 GDN_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define GDN_NAMES_32                                                           \
  GDN_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, "     \
               "%27, %28, %29, %30, %31"
#define GDN_NAMES_64                                                           \
  GDN_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, "     \
               "%43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, "  \
               "%55, %56, %57, %58, %59, %60, %61, %62, %63"

#define GDN_TYPED(types, n, count, add, operands, ...)                         \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " add ", 0;\n"              \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types         \
               " {" GDN_NAMES_##count "}, " operands "; }"                     \
               : GDN_EACH_##count(d, 0)                                        \
               : "n"(int(Add)), "l"(b), "n"(RightDown), __VA_ARGS__)
#define GDN_WGMMA(...)                                                         \
  if constexpr (Brain)                                                         \
    GDN_TYPED("bf16.bf16", __VA_ARGS__);                                       \
  else                                                                         \
    GDN_TYPED("f16.f16", __VA_ARGS__)

/// One instruction: d = a b, or with `Add` d += a b, for 16 terms and `N`
/// columns.
template <int N>
struct Instruction;

// After the accumulator's `count` registers come the names of further operands.
#define GDN_INSTRUCTION(n, count, add, right, rightDown, a0, a1, a2, a3)       \
  template <>                                                                  \
  struct Instruction<n> {                                                      \
    template <bool Brain, bool Add, int LeftDown, int RightDown>               \
    static GDN_DEVICE void issue(float *d, const unsigned *a, Descriptor b) {  \
      GDN_WGMMA(n, count, add,                                                 \
                "{" a0 ", " a1 ", " a2 ", " a3 "}, " right                     \
                ", add, 1, 1, " rightDown,                                     \
                "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                   \
    }                                                                          \
    template <bool Brain, bool Add, int LeftDown, int RightDown>               \
    static GDN_DEVICE void issue(float *d, Descriptor a, Descriptor b) {       \
      GDN_WGMMA(n, count, add,                                                 \
                a0 ", " right ", add, 1, 1, " a1 ", " rightDown, "l"(a),       \
                "n"(LeftDown));                                                \
    }                                                                          \
  }

GDN_INSTRUCTION(16, 8, "%8", "%9", "%10", "%11", "%12", "%13", "%14");
GDN_INSTRUCTION(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22");
GDN_INSTRUCTION(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38");
GDN_INSTRUCTION(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70");

#undef GDN_INSTRUCTION
#undef GDN_WGMMA
#undef GDN_TYPED

/// Stands for `Panels` when the left operand is in registers.
struct InRegisters {
  enum : int { kDown = 0 };
};

/// A product of `Depth` terms and `Width` columns, by a role of `Warps` warps.
template <typename T, int Warps, int Depth, int Width, typename Left,
          typename Right>
struct Product {
  /// Starts `result = a b`, with `a` in registers or in shared memory.
  template <bool Add = false, int N, typename A>
  static GDN_DEVICE void start(Regs<float, N> &result, const A &a, Shared b) {
    if constexpr (kSame<Left, InRegisters>)
      pin(asPairs(a), UpTo<sizeof(a) / 4>());
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    issueAll<Add>(result, a, b / 16, UpTo<2 * N / kColumns * kSteps>());
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  /// Starts `result = c + a b`.
  template <int N, typename A>
  static GDN_DEVICE void start(Regs<float, N> &result, const A &a, Shared b,
                               const Regs<float, N> &c) {
    copy(result, c);
    pin(result, UpTo<N>());
    start<true>(result, a, b);
  }

  /// Starts `sum += a b`, while earlier products may still be adding to it.
  template <int N, typename A>
  static GDN_DEVICE void resume(Regs<float, N> &sum, const A &a, Shared b) {
    start<true>(sum, a, b);
  }

private:
  enum : int {
    kColumns = Width < 128 ? Width : 128,
    kPieces = Width / kColumns,
    kSteps = Depth / 16,
  };

  /// A thread holds rows of several blocks if the role has too few warps.
  template <int Block, int Step>
  static GDN_DEVICE const unsigned *getLeft(const T *a) {
    return asPairs(a + 8 * (Block * kSteps + Step));
  }
  template <int Block, int Step>
  static GDN_DEVICE Descriptor getLeft(Shared a) {
    int group = threadIdx.x / 128 % (Warps / 4);
    return Left::describe(
        (a + Left::getOffset(64 * group, 0)) / 16 +
        GDN_CONSTANT(Left::getOffset(16 * Warps * Block, 16 * Step) / 16));
  }

  template <bool Add, int Step, int Part, typename A>
  static GDN_DEVICE void issue(float *d, const A &a, unsigned b) {
    constexpr int kRight =
        Right::getOffset(Part % kPieces * kColumns, 16 * Step) / 16;
    Instruction<kColumns>::template issue<kSame<T, BFloat16>, Add || Step != 0,
                                          Left::kDown, Right::kDown>(
        d + Part * kColumns / 2, getLeft<Part / kPieces, Step>(a),
        Right::describe(b + kRight));
  }

  template <bool Add, typename A, int... I>
  static GDN_DEVICE void issueAll(float *d, const A &a, unsigned b,
                                  Sequence<I...>) {
    (issue<Add, I % kSteps, I / kSteps>(d, a, b), ...);
  }
};

/// `results` are those of the products that have then finished.
template <int Pending, int... N>
GDN_DEVICE void waitForProducts(Regs<float, N> &...results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (pin(results, UpTo<N>()), ...);
}

} // namespace gdn
