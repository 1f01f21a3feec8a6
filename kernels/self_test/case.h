// One problem of the self-test, in a form that can be copied to any device any number of times.
#ifndef SIDEWARP_KERNELS_SELF_TEST_CASE_H_
#define SIDEWARP_KERNELS_SELF_TEST_CASE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "sidewarp/dtype.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::self_test {

enum Side { kDevice, kHost };

// Where a tensor lies in every copy of a case.
struct Place {
  Side side = kDevice;
  size_t offset = 0;
  size_t bytes = 0;
};

// Where one copy's device memory and registered host memory start.
struct Copy {
  template <class T = std::byte>
  T* At(Place place) const {
    return reinterpret_cast<T*>(starts[place.side] + place.offset);
  }

  std::byte* starts[2];
};

// Starts one launch that solves every copy.
using Launch = absl::AnyInvocable<absl::Status(const PlanMemory& plan, Stream& stream)>;

struct Case {
  struct Output {
    Place place;
    DType dtype;
    float tolerance;  // Times the larger of 1 and the right value. With 0, the bits must agree.
  };

  Place Add(std::span<const std::byte> bytes, Side side = kDevice);
  template <class T>
  Place Add(const std::vector<T>& values, Side side = kDevice) {
    return Add(std::as_bytes(std::span(values)), side);
  }
  // It starts as NaNs.
  Place AddOutput(int64_t count, DType dtype, float tolerance);

  // From -1 to 1.
  std::vector<float> RandomFloats(int64_t count);
  std::vector<std::byte> RandomElements(int64_t count, DType dtype);

  std::string name;
  double work = 0;        // Of one copy.
  const char* unit = "";  // Of that work in a second.
  std::function<absl::StatusOr<Launch>(Device& device, std::span<const Copy> copies)> prepare;

  std::vector<std::byte> images[2];  // What each Side of a copy holds before a launch.
  std::vector<Output> outputs;
  std::minstd_rand random;
};

// `owned` is what the problems point to.
template <class Problem, class... Owned>
absl::StatusOr<Launch> LaunchOf(Kernel<Problem>& kernel, std::vector<Problem> problems,
                                Owned... owned) {
  SW_RETURN_IF_ERROR(kernel.Check(problems.front()));
  std::vector<const Problem*> list(problems.size());
  for (size_t i = 0; i < list.size(); ++i) list[i] = &problems[i];
  return Launch(
      [&kernel, list, problems = std::move(problems), ... owned = std::move(owned)](
          const PlanMemory& plan, Stream& stream) { return kernel.Launch(list, plan, stream); });
}

std::vector<Case> AttentionCases();
std::vector<Case> EmbeddingCases();

}  // namespace sidewarp::kernels::self_test

#endif  // SIDEWARP_KERNELS_SELF_TEST_CASE_H_
