// One thread's share of a tile, and where its elements belong.
//
// Two habits of these headers keep NVRTC quick. They unroll by expanding packs,
// so that every subscript is a constant from the start. And a tile is a plain
// array, given as the first argument to be filled: a returned struct is taken
// apart and put together again at every call.

#pragma once

#include "numeric.cuh"

namespace gdn {

template <int... I>
struct Sequence {
  using Doubled = Sequence<I..., (I + sizeof...(I))...>;
};

template <int N>
struct Count {
  static_assert((N & (N - 1)) == 0, "N must be a power of two");
  using Numbers = typename Count<N / 2>::Numbers::Doubled;
};
template <>
struct Count<1> {
  using Numbers = Sequence<0>;
};

/// 0 to N - 1.
template <int N>
using UpTo = typename Count<N>::Numbers;

template <typename T, int N>
using Regs = T[N];

/// Two neighbouring 16-bit floats, as tensor cores and conversions want them.
template <bool Brain>
GDN_DEVICE unsigned *asPairs(const Half<Brain> *elements) {
  return reinterpret_cast<unsigned *>(const_cast<Half<Brain> *>(elements));
}

/// Has the front end work out an argument, which leaves the optimiser less.
template <int Value>
struct Constant {
  enum : int { kValue = Value };
};
#define GDN_CONSTANT(...) Constant<(__VA_ARGS__)>::kValue

/// A linear function on bits: the XOR of one basis for each bit that is set.
template <int... Basis>
struct Bases {
  enum : int {
    kSize = 1 << sizeof...(Basis),
    /// The bits that a result can have.
    kReach = (0 | ... | Basis),
  };

  static constexpr GDN_DEVICE int of(int number) {
    int result = 0, bit = 0;
    ((result ^= (number >> bit++ & 1) * Basis), ...);
    return result;
  }

  /// The same at run time, where the bits that move equally far move together.
  static GDN_DEVICE int ofVariable(unsigned number) {
    return moveAll(number, UpTo<32>());
  }

  /// Whether no smaller number gives the same result.
  static constexpr GDN_DEVICE bool isFirst(int number) {
    int ignored = 0, bit = 0;
    ((ignored |= (Basis == 0) << bit++), ...);
    return (number & ignored) == 0;
  }

private:
  /// The bits of a result that come from `distance` places lower.
  static constexpr GDN_DEVICE unsigned getMoved(int distance) {
    unsigned moved = 0;
    int to = distance - 1;
    ((moved |= ++to < 0 || to > 30 ? 0 : Basis & 1 << to), ...);
    return moved;
  }

  template <int Distance>
  static GDN_DEVICE unsigned move(unsigned number) {
    constexpr unsigned kMoved = getMoved(Distance);
    if constexpr (kMoved == 0)
      return 0;
    else if constexpr (Distance < 0)
      return number >> -Distance & kMoved;
    else
      return number << Distance & kMoved;
  }

  template <int... I>
  static GDN_DEVICE int moveAll(unsigned number, Sequence<I...>) {
    // In no layout or buffer does a bit move down by more than 10 places.
    return (move<I - 10>(number) ^ ...);
  }
};

/// NVRTC cannot share or hoist what is computed from this.
GDN_DEVICE int readThreadAgain() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

/// If NVRTC knew which bits of `x` are zero, it would turn sums into ORs.
GDN_DEVICE int conceal(int x) {
  asm("" : "+r"(x));
  return x;
}

/// How much of what follows from a thread's number a use shares with others.
/// Less spends instructions at each use, and saves registers between them.
enum class Sharing { All, Little, None };

template <Sharing Kind>
GDN_DEVICE int readThread() {
  if constexpr (Kind == Sharing::All)
    return threadIdx.x;
  else if constexpr (Kind == Sharing::Little)
    return readThreadAgain();
  else // Grids have one axis, but ptxas cannot know.
    return readThreadAgain() + blockIdx.y;
}

/// From a register of this thread to an element's index, or to its offset.
template <typename RegisterBases, typename ThreadBases,
          Sharing Kind = Sharing::All>
struct Map {
  using Registers = RegisterBases;
  using Threads = ThreadBases;

  int ofThread = Threads::ofVariable(readThread<Kind>());

  /// Takes `Registers::of(register)`. The XOR is a sum as far as it can be,
  /// since a sum fits in an address for free.
  GDN_DEVICE int operator()(int ofRegister) const {
    return (ofThread ^ (ofRegister & Threads::kReach)) +
           (ofRegister & ~Threads::kReach);
  }

  /// Of the threads that hold copies, one writes them.
  static GDN_DEVICE bool isOwner() { return Threads::isFirst(threadIdx.x); }
};

/// For offsets from a constant address. It saves instructions there, and costs
/// registers elsewhere.
template <typename Offsets>
struct Concealed : Offsets {
  GDN_DEVICE Concealed() { this->ofThread = conceal(this->ofThread); }
};

template <typename T, int... I>
GDN_DEVICE void splat(T *result, T x, Sequence<I...>) {
  ((result[I] = x), ...);
}

template <typename T, int N>
GDN_DEVICE void splat(Regs<T, N> &result, T x) {
  splat(result, x, UpTo<N>());
}

template <typename T, int... I>
GDN_DEVICE void copy(T *result, const T *x, Sequence<I...>) {
  ((result[I] = x[I]), ...);
}

template <typename T, int N>
GDN_DEVICE void copy(Regs<T, N> &result, const Regs<T, N> &x) {
  copy(result, x, UpTo<N>());
}

/// Keeps NVRTC from moving work on these registers across this point: into a
/// running product, say, or past a loop.
template <int... I>
GDN_DEVICE void pin(float *x, Sequence<I...>) {
  ([&] { asm volatile("" : "+f"(x[I])); }(), ...);
}

template <int... I>
GDN_DEVICE void pin(const unsigned *x, Sequence<I...>) {
  ([&] { asm volatile("" ::"r"(x[I])); }(), ...);
}

template <int N>
GDN_DEVICE void pin(Regs<float, N> &x) {
  pin(x, UpTo<N>());
}

template <typename Layout, int... I>
GDN_DEVICE void iota(int *result, Sequence<I...>) {
  Layout index;
  ((result[I] = index(GDN_CONSTANT(Layout::Registers::of(I)))), ...);
}

template <typename Layout, int N>
GDN_DEVICE void iota(Regs<int, N> &result) {
  iota<Layout>(result, UpTo<N>());
}

template <typename Layout, int Columns, int Diagonal, int Number, int... I>
GDN_DEVICE void findTriangle(bool *result, Sequence<I...>) {
  using Registers = typename Layout::Registers;
  unsigned index = Layout().ofThread;
  int own = conceal(index % Columns - index / Columns + Number * blockIdx.y);
  ((result[I] = own <= GDN_CONSTANT(Diagonal + Registers::of(I) / Columns -
                                    Registers::of(I) % Columns)),
   ...);
}

/// Whether each element's column minus its row is at most `Diagonal`. Elements
/// on one diagonal share a comparison, but ptxas cannot share any between
/// triangles that differ in `Number`, which would hold predicates.
template <typename Layout, int Columns, int Diagonal, int Number, int N>
GDN_DEVICE void findTriangle(Regs<bool, N> &result) {
  findTriangle<Layout, Columns, Diagonal, Number>(result, UpTo<N>());
}

template <typename Source, typename T, int... I>
GDN_DEVICE void broadcast(T *result, const T *vector, Sequence<I...>) {
  ((result[I] = vector[GDN_CONSTANT(Source::of(I))]), ...);
}

/// `Source` gives the vector's register for each of the matrix's.
template <typename Source, typename T, int M, int N>
GDN_DEVICE void broadcast(Regs<T, M> &result, const Regs<T, N> &vector) {
  broadcast<Source>(result, vector, UpTo<M>());
}

} // namespace gdn
