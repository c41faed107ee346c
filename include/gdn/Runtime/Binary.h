// The kernels of one program, as a back end hands them to the runtime.

#ifndef GDN_RUNTIME_BINARY_H
#define GDN_RUNTIME_BINARY_H

#include <cstdint>
#include <string>
#include <vector>

namespace gdn {

/// An array of 16-bit elements that a CUDA kernel moves with TMA, in boxes
/// whose rows are swizzled over their whole width. The runtime encodes a tensor
/// map of it at launch.
struct TensorMapInfo {
  /// A constant, or what a slot holds.
  struct Number {
    bool isSlot = false;
    int64_t value = 0;
  };
  struct Dimension {
    /// In elements.
    Number size, stride;
    int64_t box = 1;
  };

  int64_t addressSlot = 0;
  /// The innermost first.
  std::vector<Dimension> dimensions;
};

/// How to call one kernel. Its arguments are the 8-byte slots that tile.kernel
/// describes.
///
/// CPU: `void symbol(const int64_t *slots, int64_t program, void *scratch)`,
/// with scratch aligned to 64 bytes.
/// CUDA: one parameter for each slot, and then the number of the program that
/// block 0 runs, so that a grid too large for the driver can go in pieces.
/// Tensor maps follow, each with a slot that is zero if it could not be made.
struct KernelInfo {
  /// Made by the back end, so it is a plain C identifier whatever the IR held.
  std::string symbol;
  /// CUDA: threads in a block.
  int64_t threads = 0;
  /// CPU: scratch for each thread. CUDA: dynamic shared memory for each block.
  int64_t scratchBytes = 0;
  std::vector<TensorMapInfo> tensorMaps = {};
};

struct Binary {
  /// In the order of the module's tile.kernel ops.
  std::vector<KernelInfo> kernels;
  /// An object file or a cubin. Empty if only the emulator is to run it.
  std::string code;
  /// CUDA: the PTX that the cubin was made from.
  std::string ptx;
};

} // namespace gdn

#endif // GDN_RUNTIME_BINARY_H
