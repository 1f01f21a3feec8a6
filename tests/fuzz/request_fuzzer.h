// Takes serialized requests of every op through decoding, validation and the CPU's kernels.
//
// An input is one byte and a message: a PutTablesRequest after kLoadInput, and else a CallRequest.
#ifndef SIDEWARP_TESTS_FUZZ_REQUEST_FUZZER_H_
#define SIDEWARP_TESTS_FUZZ_REQUEST_FUZZER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace sidewarp::testing {

inline constexpr char kLoadInput = 'L';
inline constexpr char kCallInput = 'C';

std::vector<std::string> SeedInputs();
// One change to the message's structure. What is no message becomes a seed.
std::string MutateInput(std::string_view input, unsigned seed);
// Returns the server's answer, and aborts if the server has broken a rule.
absl::StatusCode RunInput(std::string_view input);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_FUZZ_REQUEST_FUZZER_H_
