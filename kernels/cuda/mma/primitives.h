// What the mma.sync kernel asks of a GPU, beyond kernels/wave/primitives.h. ptx.cuh defines these
// for NVIDIA's, and the tests' emulator for the host. Each is one PTX instruction, or nearly.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PRIMITIVES_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PRIMITIVES_H_
#include <cstdint>

#include "kernels/wave/primitives.h"
#include "sidewarp/dtype.h"

namespace sidewarp::kernels::mma {

static_assert(wave::kWaveSize == 32);

using Words = wave::Vector<uint32_t, 4>;
using WordPair = wave::Vector<uint32_t, 2>;

// cp.async: starts copying `bytes`, from 0 to 16, and zeros for the rest of 16. Both addresses are
// multiples of 16.
SW_WAVE_FN void CopyAsync(void* shared, const void* global, int bytes);
// The same for 16 bytes or `zeros`, if `wanted`, without a branch.
SW_WAVE_FN void CopyAsyncIf(bool wanted, void* shared, const void* global, bool zeros);
// Closes the thread's current group of copies, which may be empty.
SW_WAVE_FN void CommitCopies();
// Waits for all but the thread's latest kPending groups.
template <int kPending>
SW_WAVE_FN void WaitForCopies();

// griddepcontrol.wait: a launch that was allowed to start early waits for the one before it.
SW_WAVE_FN void WaitForEarlierLaunch();

// st.global: unlike a store through a pointer, it does not keep loads of shared memory behind it.
SW_WAVE_FN void StoreGlobal(void* global, WordPair pair);

// Adds 1, with release and acquire order on the device, and returns the old count.
SW_WAVE_FN uint32_t ReleaseAndCount(uint32_t* counter);
// Loads what another block may have written, to device memory or to its own shared memory.
SW_WAVE_FN wave::Quad LoadCoherent(const wave::Quad* from);

// Blocks that were launched as a cluster, which takes compute capability 9.0, can read each other's
// shared memory. Their barrier orders that, and no other memory.
SW_WAVE_FN void ClusterBarrier();
// The same place in the shared memory of the cluster's block `rank`.
template <class T>
SW_WAVE_FN const T* InClusterBlock(const T* shared, int rank);

// A barrier of the block, which tells whether any thread voted for it.
SW_WAVE_FN bool AnyInBlock(bool vote);

// The whole warp must call the next four together.
SW_WAVE_FN uint32_t Shuffle(uint32_t value, int from_lane);

// ldmatrix.x4: lanes 8i to 8i + 7 name the rows of matrix i, 8 x 8 elements of 16 bits. In word i,
// lane l gets columns 2 (l % 4) and the next of row l / 4, of the matrix or of its transpose.
SW_WAVE_FN Words LoadMatrices(const void* shared_row);
SW_WAVE_FN Words LoadMatricesTransposed(const void* shared_row);

// mma.m16n8k16: c += a b. With g = lane / 4 and t = 2 (lane % 4), the words of a are the pairs at
// (g, t), (g + 8, t), (g, t + 8) and (g + 8, t + 8); those of b are the pairs down from (t, g) and
// (t + 8, g); and c is (g, t), (g, t + 1), (g + 8, t) and (g + 8, t + 1).
template <DType kType>
SW_WAVE_FN void Mma(float (&c)[4], const Words& a, uint32_t b0, uint32_t b1);

// prmt: each of the selector's four nibbles names a byte of `word`, or from 4 on a zero.
SW_WAVE_FN uint32_t PermuteBytes(uint32_t word, uint32_t selector);
SW_WAVE_FN uint32_t MultiplyFloat16(uint32_t pair, uint32_t by_pair);
// Four float8 as two pairs of float16.
SW_WAVE_FN WordPair WidenFloat8(uint32_t four);

SW_WAVE_FN float Exp2(float x);  // To 2 ulp, and 0 in place of subnormals.
SW_WAVE_FN uint32_t BitsOf(float x);

// WidenFloat8 where the GPU has no instruction for it.
SW_WAVE_FN WordPair WidenFloat8ByShifts(uint32_t four) {
  const auto widen = [](uint32_t high_bytes) {
    const uint32_t magnitudes = (high_bytes & 0x7F007F00) >> 1;
    const uint32_t nans = (magnitudes + 0x00800080) & 0x40004000;
    // In a float16's fields the value is 2^8 too small.
    return MultiplyFloat16((high_bytes & 0x80008000) | magnitudes | nans, 0x5C005C00);
  };
  return {{widen(PermuteBytes(four, 0x1404)), widen(PermuteBytes(four, 0x3424))}};
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PRIMITIVES_H_
