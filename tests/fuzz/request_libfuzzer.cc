// libFuzzer's way into request_fuzzer.h.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tests/fuzz/request_fuzzer.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sidewarp::testing::RunInput({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  // Now and then plain bytes, or a fresh seed, so that it needs no corpus to start from.
  if (seed % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string input = sidewarp::testing::MutateInput(
      {reinterpret_cast<const char*>(data), seed % 256 == 1 ? 0 : size}, seed);
  if (input.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(input, data);
  return input.size();
}
