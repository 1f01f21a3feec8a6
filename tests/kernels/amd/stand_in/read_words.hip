#include "kernels/hip/primitives.h"
#include "tests/kernels/amd/stand_in/read_words.h"

namespace sidewarp::testing::read_words {

SW_WAVE_FN void Reverse(const Arguments& arguments, Lds& lds) {
  const int thread = kernels::wave::ThreadIndex();
  lds.words[thread] = kernels::wave::LoadReadOnly(arguments.from + thread);
  kernels::wave::BlockBarrier();
  arguments.to[thread] = lds.words[kThreads - 1 - thread];
}

SW_HIP_KERNEL(ReadWords, kThreads, Reverse);

}  // namespace sidewarp::testing::read_words
