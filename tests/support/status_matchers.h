// Assertions on absl::Status and absl::StatusOr. Prebuilt abseil comes without its own.
#ifndef SIDEWARP_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define SIDEWARP_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace sidewarp {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <class T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline ::testing::Matcher<const absl::Status&> StatusIs(
    absl::StatusCode code, const ::testing::Matcher<std::string_view>& message = ::testing::_) {
  return ::testing::AllOf(::testing::Property("code", &absl::Status::code, code),
                          ::testing::Property("message", &absl::Status::message, message));
}

}  // namespace sidewarp

#define SW_ASSERT_OK(expression) ASSERT_EQ(::sidewarp::StatusOf(expression), absl::OkStatus())
#define SW_EXPECT_OK(expression) EXPECT_EQ(::sidewarp::StatusOf(expression), absl::OkStatus())

#endif  // SIDEWARP_TESTS_SUPPORT_STATUS_MATCHERS_H_
