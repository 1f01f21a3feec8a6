// A small kernel for the tests of the stand-in itself.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_READ_WORDS_H_
#define SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_READ_WORDS_H_

#include <cstdint>

namespace sidewarp::testing::read_words {

inline constexpr int kThreads = 128;

// It writes a word for each thread, in the opposite order.
struct Arguments {
  const uint32_t* from;
  uint32_t* to;
};

struct Lds {
  uint32_t words[kThreads];
};

}  // namespace sidewarp::testing::read_words

#endif  // SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_READ_WORDS_H_
