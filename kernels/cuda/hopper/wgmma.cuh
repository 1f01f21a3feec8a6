// A warpgroup's asynchronous matrix product: D[64, N] += A[64, K] B[K, N].
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_WGMMA_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_WGMMA_CUH_

#include "kernels/cuda/hopper/ptx.cuh"

namespace sidewarp::kernels::cuda::hopper {

// K is this many bytes of elements.
inline constexpr int kProductBytes = 32;

// Describes an operand in shared memory, by default in 128-byte rows with the 128-byte swizzle.
class MatrixDescriptor {
 public:
  // `panel_bytes` lie between one panel and the next.
  SW_DEVICE MatrixDescriptor(uint32_t address, uint32_t panel_bytes)
      : low_((address >> 4) + (panel_bytes >> 4 << 16)) {}

  // Without the swizzle, rows have 16 bytes. The next 16 of each lie `panel_bytes` further on.
  SW_DEVICE static MatrixDescriptor Unswizzled(uint32_t address, uint32_t panel_bytes) {
    MatrixDescriptor descriptor(address, panel_bytes);
    descriptor.high_ = 8 * 16 >> 4;
    return descriptor;
  }

  SW_DEVICE MatrixDescriptor operator+(uint32_t bytes) const {
    MatrixDescriptor moved = *this;
    moved.low_ += bytes >> 4;
    return moved;
  }

  SW_DEVICE uint64_t bits() const {
    uint64_t bits;
    asm("mov.b64 %0, {%1, %2};" : "=l"(bits) : "r"(low_), "r"(high_));
    return bits;
  }

 private:
  static constexpr uint32_t kSwizzle128 = 1 << 30;

  uint32_t low_;
  uint32_t high_ = kSwizzle128 | 8 * 128 >> 4;  // With the bytes of eight rows.
};

// Comes between ordinary accesses to a product's registers and the product.
SW_DEVICE void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

SW_DEVICE void CommitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Until only the last kPending commits are unfinished.
template <int kPending>
SW_DEVICE void WaitForProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving accesses to `values` across this point. It cannot see that a
// product goes on writing its registers until it has been waited for.
template <int kCount>
SW_DEVICE void Pin(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}

// The parts of the instruction that depend on the type. Only 16-bit operands can be transposed.
struct WideOperands {
  static constexpr char kSharedOptions[] = "1, 1, 0, 0";
  static constexpr char kRegisterOptions[] = "1, 1, 1";
};
template <class Element>
struct PtxType;
template <>
struct PtxType<__nv_bfloat16> : WideOperands {
  static constexpr char kName[] = "k16.f32.bf16.bf16";
};
template <>
struct PtxType<__half> : WideOperands {
  static constexpr char kName[] = "k16.f32.f16.f16";
};
template <>
struct PtxType<__nv_fp8_e4m3> {
  static constexpr char kName[] = "k32.f32.e4m3.e4m3";
  static constexpr char kSharedOptions[] = "1, 1";
  static constexpr char kRegisterOptions[] = "1, 1";
};

// Inline assembly needs every register spelled out.
#define SW_NAMES_4 "%0, %1, %2, %3"
#define SW_NAMES_8 SW_NAMES_4 ", %4, %5, %6, %7"
#define SW_NAMES_16 SW_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SW_NAMES_24 SW_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define SW_NAMES_32 SW_NAMES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define SW_NAMES_40 SW_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define SW_NAMES_48 SW_NAMES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define SW_NAMES_56 SW_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define SW_NAMES_64 SW_NAMES_56 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define SW_NAMES_72 SW_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define SW_NAMES_80 SW_NAMES_72 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define SW_NAMES_88 SW_NAMES_80 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define SW_NAMES_96 SW_NAMES_88 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define SW_NAMES_104 SW_NAMES_96 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define SW_NAMES_112 SW_NAMES_104 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define SW_NAMES_120 SW_NAMES_112 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define SW_NAMES_128 SW_NAMES_120 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define SW_SUMS_AT(i)                                                                 \
  "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), "+f"(d[(i) + 4]), \
      "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define SW_SUMS_4 "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define SW_SUMS_8 SW_SUMS_AT(0)
#define SW_SUMS_16 SW_SUMS_8, SW_SUMS_AT(8)
#define SW_SUMS_24 SW_SUMS_16, SW_SUMS_AT(16)
#define SW_SUMS_32 SW_SUMS_24, SW_SUMS_AT(24)
#define SW_SUMS_40 SW_SUMS_32, SW_SUMS_AT(32)
#define SW_SUMS_48 SW_SUMS_40, SW_SUMS_AT(40)
#define SW_SUMS_56 SW_SUMS_48, SW_SUMS_AT(48)
#define SW_SUMS_64 SW_SUMS_56, SW_SUMS_AT(56)
#define SW_SUMS_72 SW_SUMS_64, SW_SUMS_AT(64)
#define SW_SUMS_80 SW_SUMS_72, SW_SUMS_AT(72)
#define SW_SUMS_88 SW_SUMS_80, SW_SUMS_AT(80)
#define SW_SUMS_96 SW_SUMS_88, SW_SUMS_AT(88)
#define SW_SUMS_104 SW_SUMS_96, SW_SUMS_AT(96)
#define SW_SUMS_112 SW_SUMS_104, SW_SUMS_AT(104)
#define SW_SUMS_120 SW_SUMS_112, SW_SUMS_AT(112)
#define SW_SUMS_128 SW_SUMS_120, SW_SUMS_AT(120)

// Defines Wgmma for N = `n`. B's rows in shared memory run along K, or along N if A is in registers
// and has 16-bit elements. `count` is n / 2, and i1 to i7 are the
// numbers after it.
#define SW_DEFINE_WGMMA(n, count, i1, i2, i3, i4, i5, i6, i7)                                     \
  template <class Element>                                                                        \
  SW_DEVICE void Wgmma(float (&d)[count], MatrixDescriptor a, MatrixDescriptor b, bool add) {     \
    asm volatile("{.reg .pred add; setp.ne.b32 add, %" #i1                                        \
                 ", 0;"                                                                           \
                 "wgmma.mma_async.sync.aligned.m64n" #n "%" #count " {" SW_NAMES_##count          \
                 "}, %" #i4 ", %" #i3 ", add, %" #i2 ";}"                                         \
                 : SW_SUMS_##count                                                                \
                 : "C"(PtxType<Element>::kName), "r"(int{add}),                                   \
                   "C"(PtxType<Element>::kSharedOptions), "l"(b.bits()), "l"(a.bits()));          \
  }                                                                                               \
  template <class Element>                                                                        \
  SW_DEVICE void Wgmma(float (&d)[count], const uint32_t (&a)[4], MatrixDescriptor b, bool add) { \
    asm volatile("{.reg .pred add; setp.ne.b32 add, %" #i1                                        \
                 ", 0;"                                                                           \
                 "wgmma.mma_async.sync.aligned.m64n" #n "%" #count " {" SW_NAMES_##count          \
                 "}, {%" #i4 ", %" #i5 ", %" #i6 ", %" #i7 "}, %" #i3 ", add, %" #i2 ";}"         \
                 : SW_SUMS_##count                                                                \
                 : "C"(PtxType<Element>::kName), "r"(int{add}),                                   \
                   "C"(PtxType<Element>::kRegisterOptions), "l"(b.bits()), "r"(a[0]), "r"(a[1]),  \
                   "r"(a[2]), "r"(a[3]));                                                         \
  }

SW_DEFINE_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11)
SW_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
SW_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
SW_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
SW_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
SW_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_WGMMA_CUH_
