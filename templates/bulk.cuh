// Moving matrices between global and shared memory without holding them in
// registers: by TMA where it can, and else piece by piece. All the threads of a
// role must call these.

#pragma once

#include "channel.cuh"
#include "global.cuh"

namespace gdn {

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// Picks the instruction for `Rank`. `copy` is given the rank and the names of
// the coordinates, which follow three other operands.
#define GDN_BY_RANK(copy)                                                      \
  if constexpr (Rank == 2)                                                     \
    copy("2d", "{%3, %4}", "r"(at[0]), "r"(at[1]));                            \
  else if constexpr (Rank == 3)                                                \
    copy("3d", "{%3, %4, %5}", "r"(at[0]), "r"(at[1]), "r"(at[2]));            \
  else if constexpr (Rank == 4)                                                \
    copy("4d", "{%3, %4, %5, %6}", "r"(at[0]), "r"(at[1]), "r"(at[2]),         \
         "r"(at[3]));                                                          \
  else                                                                         \
    copy("5d", "{%3, %4, %5, %6, %7}", "r"(at[0]), "r"(at[1]), "r"(at[2]),     \
         "r"(at[3]), "r"(at[4]))

template <int Rank>
GDN_DEVICE void loadBox(Shared buffer, const TensorMap &map, Shared barrier,
                        const int (&at)[Rank]) {
#define GDN_COPY(rank, coordinates, ...)                                       \
  asm volatile("cp.async.bulk.tensor." rank                                    \
               ".shared::cluster.global.mbarrier::complete_tx::bytes "         \
               "[%0], [%1, " coordinates "], [%2];" ::"r"(buffer),             \
               "l"(&map), "r"(barrier), __VA_ARGS__                            \
               : "memory")
  GDN_BY_RANK(GDN_COPY);
#undef GDN_COPY
}

template <int Rank>
GDN_DEVICE void storeBox(Shared buffer, const TensorMap &map,
                         const int (&at)[Rank]) {
#define GDN_COPY(rank, coordinates, ...)                                       \
  asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group "  \
               "[%1, " coordinates "], [%0];" ::"r"(buffer),                   \
               "l"(&map), "n"(0), __VA_ARGS__                                  \
               : "memory")
  GDN_BY_RANK(GDN_COPY);
#undef GDN_COPY
}

#undef GDN_BY_RANK

/// A matrix of `Rows` rows, for a role of `Warps` warps. `Offsets` gives the
/// bytes of a row-major index, and runs of `Width` elements move as one.
template <int Rows, int Width, int Warps, typename Offsets>
struct Bulk {
  /// What is not valid is not read, and arrives as zeros.
  template <typename T, int Columns>
  static GDN_DEVICE void load(const Window<T, Columns> &window, Shared buffer) {
    constexpr int kBytes = Width * sizeof(T);
    forEachPiece(window, buffer, [](T *from, Shared to, bool valid) {
      if constexpr (kBytes >= 4) {
        copyPieceAsync<kBytes>(valid, to, from);
      } else {
        T piece;
        loadGlobalIf<kBytes>(valid, &piece, from);
        storeShared<kBytes>(to, &piece);
      }
    });
  }

  template <typename T, int Columns>
  static GDN_DEVICE void store(const Window<T, Columns> &window,
                               Shared buffer) {
    forEachPiece(window, buffer, [](T *to, Shared from, bool valid) {
      T piece[Width];
      loadShared<sizeof(piece)>(piece, from);
      storeGlobalIf<sizeof(piece)>(valid, to, piece);
    });
  }

  /// The same for memory that has a map, in which the window starts `at`, the
  /// innermost dimension first. The slot is full only once the bytes are in.
  template <typename Channel, typename T, int Columns, typename... At>
  static GDN_DEVICE void load(const Window<T, Columns> &window, Shared buffer,
                              const Turn &turn, const TensorMap &map,
                              Index hasMap, At... at) {
    if (!hasMap || !isWhole(window))
      return load(window, buffer);
    if (getThread() != 0)
      return;
    Shared barrier = Channel::getFull(Channel::getSlot(turn));
    asm volatile(
        "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(
            barrier),
        "n"(Rows * Columns * int(sizeof(T)))
        : "memory");
    forEachPanel<T, Columns>(buffer, {int(at)...}, [&](Shared to, auto &box) {
      loadBox(to, map, barrier, box);
    });
  }

  template <typename T, int Columns, typename... At>
  static GDN_DEVICE void store(const Window<T, Columns> &window, Shared buffer,
                               const TensorMap &map, Index hasMap, At... at) {
    if (!hasMap || !isWhole(window))
      return store(window, buffer);
    if (getThread() != 0)
      return;
    forEachPanel<T, Columns>(buffer, {int(at)...}, [&](Shared from, auto &box) {
      storeBox(from, map, box);
    });
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  }

private:
  static GDN_DEVICE int getThread() {
    return unsigned(readThreadAgain()) % (32 * Warps);
  }

  template <typename T, int Columns>
  static GDN_DEVICE bool isWhole(const Window<T, Columns> &window) {
    return window.validRows == Rows && window.validColumns == Columns;
  }

  template <typename T, int Columns, typename Visit>
  static GDN_DEVICE void forEachPiece(const Window<T, Columns> &window,
                                      Shared buffer, Visit visit) {
#pragma unroll 1
    for (int index = getThread() * Width; index < Rows * Columns;
         index += 32 * Warps * Width)
      visit(window.getAddress(index), buffer + Offsets::ofVariable(index),
            window.isValid(index));
  }

  /// A box is one panel of the buffer: up to 128 bytes of every row.
  template <typename T, int Columns, int Rank, typename Visit>
  static GDN_DEVICE void forEachPanel(Shared buffer, int (&&at)[Rank],
                                      Visit visit) {
    constexpr int kPanel = 128 / sizeof(T);
#pragma unroll
    for (int column = 0; column < Columns; column += kPanel, at[0] += kPanel)
      visit(buffer + Offsets::of(column), at);
  }
};

} // namespace gdn
