// The result of a call that is under way.
#ifndef SIDEWARP_FUTURE_H_
#define SIDEWARP_FUTURE_H_

#include <chrono>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace sidewarp {
namespace internal {
template <class Result>
class CallFor;
}

// Gets a call's result, once: on a thread of the library, or on the caller's if the call fails at
// its start. It may start other calls, but must not wait for any.
template <class Result>
using Callback = absl::AnyInvocable<void(absl::StatusOr<Result>) &&>;

// Destroying a Future cancels its call and waits until that no longer touches borrowed memory.
template <class Result>
class [[nodiscard]] Future {
 public:
  explicit Future(std::unique_ptr<internal::CallFor<Result>> call);
  Future(Future&& other) noexcept;
  Future& operator=(Future&& other) noexcept;
  ~Future();

  // Waits for the call to end, and hands over its result. A second time it is an error.
  absl::StatusOr<Result> Get();

  // Whether the call ended within `patience`, which may be zero. It goes on either way.
  bool WaitFor(std::chrono::nanoseconds patience);

  // Makes the call fail with CANCELLED, unless it has ended. Unlike the others, this may be called
  // while another thread waits.
  void Cancel();

 private:
  std::unique_ptr<internal::CallFor<Result>> call_;
};

}  // namespace sidewarp

#endif  // SIDEWARP_FUTURE_H_
