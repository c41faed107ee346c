// Kernels whose PTX comes from the CUDA toolkit's own headers and math library.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include <mma.h>

extern "C" __global__ void math(const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float a = x[i];
  float results[] = {log1pf(a),
                     expf(a),
                     logf(a),
                     sinf(a),
                     tanhf(a),
                     erff(a),
                     rsqrtf(a),
                     expm1f(a),
                     cbrtf(a),
                     atanf(a),
                     powf(a, 1.5F),
                     float(exp(double(a))),
                     float(cos(double(a)))};
  for (float result : results) {
    y[i] = result;
    y += gridDim.x * blockDim.x;
  }
}

extern "C" __global__ void narrow(const float2 *x, __half2 *f16,
                                  __nv_bfloat162 *bf16, __nv_fp8x2_e4m3 *fp8) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  f16[i] = __float22half2_rn(x[i]);
  bf16[i] = __float22bfloat162_rn(x[i]);
  fp8[i] = __nv_fp8x2_e4m3(x[i]);
}

extern "C" __global__ void roundToTf32(float *x) {
  x[threadIdx.x] = nvcuda::wmma::__float_to_tf32(x[threadIdx.x]);
}

extern "C" __global__ void shuffle(int *y) {
  constexpr unsigned all = ~0U;
  int lane = threadIdx.x;
  y[lane] = __shfl_sync(all, lane, 3 * lane + 1, 8);
  y[32 + lane] = __shfl_up_sync(all, lane, 3, 16);
  y[64 + lane] = __shfl_down_sync(all, lane, 2, 4);
  y[96 + lane] = __shfl_xor_sync(all, lane, 5);
  y[128 + lane] = __ballot_sync(all, lane % 3 == 0);
  y[160 + lane] = __syncthreads_count(lane < 5);
  y[192 + lane] = lane % 2 ? __reduce_add_sync(0xaaaaaaaa, lane) : -1;
}

/// Each thread copies the first four bytes of its 16, and zeros after them.
extern "C" __global__ void copyWithZeroFill(const int4 *x, int4 *y) {
  __shared__ int4 staged[64];
  __pipeline_memcpy_async(&staged[threadIdx.x], &x[threadIdx.x], 16, 12);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  y[threadIdx.x] = staged[63 - threadIdx.x];
}
