// Changes a protobuf message by its structure, so that the result still parses and mostly gets
// past the first checks.
#ifndef SIDEWARP_TESTS_FUZZ_MESSAGE_MUTATOR_H_
#define SIDEWARP_TESTS_FUZZ_MESSAGE_MUTATOR_H_

#include <random>
#include <span>
#include <string_view>

#include "google/protobuf/message.h"

namespace sidewarp::testing {

// Sets, clears, adds or drops one field, at any depth. Strings are mostly taken from `words`. A
// tensor whose type or shape has changed mostly gets data of the right size.
void MutateMessage(google::protobuf::Message& message, std::span<const std::string_view> words,
                   std::mt19937& random);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_FUZZ_MESSAGE_MUTATOR_H_
