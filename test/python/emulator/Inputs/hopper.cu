// A kernel whose barrier and copies come from the CUDA toolkit's own headers.

#include <cuda.h>
#include <cuda/barrier>
#include <cuda/ptx>

namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

/// Adds `bias` to the transpose of a box of 32 by 32 words, twice over. The box
/// has the 128-byte swizzle, which is undone here by hand.
extern "C" __global__ void transpose(const __grid_constant__ CUtensorMap map,
                                     const int *bias, int *result) {
  __shared__ alignas(1024) int box[32][32];
  __shared__ alignas(16) int sums[32][32];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier barrier;
  if (threadIdx.x == 0)
    init(&barrier, blockDim.x);
  __syncthreads();

  uint64_t *handle = cuda::device::barrier_native_handle(barrier);
  for (int round = 0; round < 2; ++round) {
    if (threadIdx.x == 0) {
      int corner[] = {32 * round, 0};
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, box,
                                &map, corner, handle);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, sums, bias,
                         sizeof(sums), handle);
      cuda::device::barrier_expect_tx(barrier, sizeof(box) + sizeof(sums));
    }
    uint64_t state = ptx::mbarrier_arrive(handle);
    while (!ptx::mbarrier_try_wait(handle, state)) {
    }
    for (int i = threadIdx.x; i < 32 * 32; i += blockDim.x) {
      int row = i / 32, column = i % 32;
      sums[column][row] += box[row][column ^ row % 8 * 4];
    }
    ptx::fence_proxy_async(ptx::space_shared);
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::cp_async_bulk(ptx::space_global, ptx::space_shared,
                         result + 32 * 32 * round, sums, sizeof(sums));
      ptx::cp_async_bulk_commit_group();
      ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
  }
}
