// Roles, and the channels between them. These take sm_90a.

#pragma once

#include "memory.cuh"
#include "registers.cuh"

namespace gdn {

/// Where a block's shared memory starts, after what the system reserves. Only
/// with constant addresses does ptxas keep wgmma's descriptors, and the turns
/// at channels, in uniform registers.
enum : int { kSharedStart = 1024 };

/// A kernel must have called `checkSharedStart`. If NVRTC saw the constant, it
/// would turn sums into ORs, which no longer fit in an address for free.
GDN_DEVICE Shared getFixedShared(int offset) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4
  // ptxas 12.0 crashes on constant addresses, and 12.4 does not.
  return getShared(offset);
#else
  Shared start;
  asm("mov.u32 %0, %1;" : "=r"(start) : "n"(int(kSharedStart)));
  return start + offset;
#endif
}

GDN_DEVICE void checkSharedStart() {
  if (getShared(0) != kSharedStart)
    asm volatile("trap;");
}

/// The shuffle shows ptxas that the whole warp takes the same branch.
GDN_DEVICE int getWarp() {
  return __shfl_sync(0xffffffff, int(threadIdx.x / 32), 0);
}

template <int First, int Count>
GDN_DEVICE bool isAmong(int warp) {
  return unsigned(warp - First) < Count;
}

/// Whole groups of four warps must call it.
template <int From, int To>
GDN_DEVICE void setRegisters() {
  if constexpr (To > From)
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(To));
  else if constexpr (To < From)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(To));
}

/// All the warps of one role must call it.
template <int Number, int Warps>
GDN_DEVICE void roleBarrier() {
  asm volatile("bar.sync %0, %1;" ::"n"(Number), "n"(32 * Warps) : "memory");
}

GDN_DEVICE void fenceForAsync() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// A role's count of its turns, modulo an even number of rounds of the slots.
using Turn = Regs<int, 1>;

/// An mbarrier for each slot that is full lies at `Offset`, and then one for
/// each that is empty. Whole warps must take their turns, and arrive once each.
template <int Offset, int Slots>
struct Channel {
  static GDN_DEVICE int getSlot(const Turn &turn) {
    if constexpr (kWraps)
      return turn[0] & (Slots - 1);
    else
      return turn[0] < Slots ? turn[0] : turn[0] - Slots;
  }
  static GDN_DEVICE Shared getFull(int slot) {
    return getFixedShared(Offset) + 8 * slot;
  }
  static GDN_DEVICE Shared getEmpty(int slot) { return getFull(Slots + slot); }

  template <int Senders, int Receivers>
  static GDN_DEVICE void open(Turn &turn) {
    turn[0] = 0;
    if (threadIdx.x == 0) {
#pragma unroll
      for (int i = 0; i < 2 * Slots; ++i)
        asm volatile(
            "mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(getFull(i)),
            "r"(i < Slots ? Senders : Receivers)
            : "memory");
    }
  }

  /// A new barrier counts as having finished a phase of parity 1, so the first
  /// round finds every slot empty.
  static GDN_DEVICE Index acquire(const Turn &turn) {
    wait(getEmpty(getSlot(turn)), getRound(turn) ^ 1);
    return getSlot(turn);
  }
  static GDN_DEVICE Index receive(const Turn &turn) {
    wait(getFull(getSlot(turn)), getRound(turn));
    return getSlot(turn);
  }
  static GDN_DEVICE void publish(Turn &turn) {
    finish(turn, getFull(getSlot(turn)));
  }
  static GDN_DEVICE void release(Turn &turn) {
    finish(turn, getEmpty(getSlot(turn)));
  }

private:
  /// Whether the count may run on until it overflows.
  static constexpr bool kWraps = (Slots & (Slots - 1)) == 0;

  static GDN_DEVICE int getRound(const Turn &turn) {
    return kWraps ? unsigned(turn[0]) / Slots % 2 : turn[0] >= Slots;
  }

  static GDN_DEVICE void wait(Shared barrier, int parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
  }

  static GDN_DEVICE void finish(Turn &turn, Shared barrier) {
    __syncwarp();
    asm volatile(
        "{ .reg .pred first; setp.eq.u32 first, %1, 0;\n"
        "@first mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(barrier),
        "r"(threadIdx.x % 32)
        : "memory");
    int next = unsigned(turn[0]) + 1;
    turn[0] = kWraps || next < 2 * Slots ? next : 0;
  }
};

GDN_DEVICE float readScalar(Shared buffer) {
  float x;
  loadShared<4>(&x, buffer);
  return x;
}

} // namespace gdn
