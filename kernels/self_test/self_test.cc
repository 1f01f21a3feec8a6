#include "kernels/self_test/self_test.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/plan_buffer.h"
#include "kernels/self_test/case.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels {
namespace self_test {
namespace {

using Seconds = std::chrono::duration<double>;
using Results = std::vector<std::vector<std::byte>>;  // One for each of a case's outputs.

// A case is small, so that the CPU soon has its answer. A device then gets more and more copies of
// it in one launch, until that is long enough to time.
constexpr Seconds kLongEnough = std::chrono::milliseconds(3);
constexpr size_t kMostCopies = 512;
constexpr size_t kMostBytes[] = {size_t{1} << 30, size_t{64} << 20};  // For each Side.

// Copies of a case on a device.
class Trial {
 public:
  static absl::StatusOr<Trial> Create(Device& device, const Case& tested, size_t count) {
    Trial trial(tested);
    SW_ASSIGN_OR_RETURN(trial.stream_, device.CreateStream());
    SW_ASSIGN_OR_RETURN(trial.start_, device.CreateEvent(Event::Kind::kTimed));
    SW_ASSIGN_OR_RETURN(trial.end_, device.CreateEvent(Event::Kind::kTimed));
    SW_ASSIGN_OR_RETURN(trial.plan_, PlanBuffer::Create(device));
    const size_t device_bytes = tested.images[kDevice].size();
    const size_t host_bytes = tested.images[kHost].size();
    SW_ASSIGN_OR_RETURN(trial.device_memory_, device.Allocate(count * device_bytes));
    SW_ASSIGN_OR_RETURN(trial.host_memory_, MapHostMemory(count * host_bytes + 1));
    const Allocation& host = trial.host_memory_;
    SW_ASSIGN_OR_RETURN(trial.registration_, device.RegisterHostMemory(host.data(), host.size()));
    for (size_t i = 0; i < count; ++i) {
      trial.copies_.push_back(
          {{trial.device_memory_.data() + i * device_bytes, host.data() + i * host_bytes}});
    }
    SW_ASSIGN_OR_RETURN(trial.launch_, tested.prepare(device, trial.copies_));
    return trial;
  }

  // Solves all copies from their first state, and returns the time that it took.
  absl::StatusOr<Seconds> Run() {
    SW_RETURN_IF_ERROR(Reset());
    PlanMemory plan = plan_.memory();
    *(plan.finish = plan_.finish()) = FinishState::kUnknown;
    SW_RETURN_IF_ERROR(stream_->Record(*start_));
    SW_RETURN_IF_ERROR(launch_(plan, *stream_));
    SW_RETURN_IF_ERROR(stream_->Record(*end_));
    SW_RETURN_IF_ERROR(stream_->Synchronize());
    if (*plan.finish == FinishState::kPromised) {
      return absl::InternalError("the launch did not signal its end");
    }
    return end_->Since(*start_);
  }

  absl::StatusOr<Results> ResultsOf(size_t copy) {
    Results results;
    for (const Case::Output& output : case_->outputs) {
      SW_RETURN_IF_ERROR(stream_->Copy(results.emplace_back(output.place.bytes).data(),
                                       copies_[copy].At(output.place), output.place.bytes));
    }
    SW_RETURN_IF_ERROR(stream_->Synchronize());
    return results;
  }

 private:
  explicit Trial(const Case& tested) : case_(&tested) {}

  // A GPU is still copying while the host plans the launch, which keeps that out of the time.
  absl::Status Reset() {
    for (const Copy& copy : copies_) std::ranges::copy(case_->images[kHost], copy.starts[kHost]);
    const std::vector<std::byte>& image = case_->images[kDevice];
    std::byte* const first = device_memory_.data();
    SW_RETURN_IF_ERROR(stream_->Copy(first, image.data(), image.size()));
    for (size_t done = image.size(); done < device_memory_.size(); done *= 2) {
      SW_RETURN_IF_ERROR(
          stream_->Copy(first + done, first, std::min(done, device_memory_.size() - done)));
    }
    return absl::OkStatus();
  }

  const Case* case_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> start_, end_;
  PlanBuffer plan_;
  Allocation device_memory_, host_memory_, registration_;
  std::vector<Copy> copies_;
  Launch launch_;
};

absl::Status Compare(const Case& tested, const Results& actual, const Results& expected) {
  for (size_t i = 0; i < tested.outputs.size(); ++i) {
    const Case::Output& output = tested.outputs[i];
    if (output.tolerance == 0) {
      const auto differs = std::ranges::mismatch(actual[i], expected[i]).in1;
      if (differs == actual[i].end()) continue;
      return absl::InternalError(absl::StrCat("byte ", differs - actual[i].begin(), " of output ",
                                              i, " is not the CPU's"));
    }
    const std::vector<float> got = DecodeFloats(actual[i], output.dtype);
    const std::vector<float> right = DecodeFloats(expected[i], output.dtype);
    for (size_t at = 0; at < got.size(); ++at) {
      const float allowed = output.tolerance * std::max(1.0F, std::abs(right[at]));
      if (std::abs(got[at] - right[at]) <= allowed) continue;
      return absl::InternalError(absl::StrCat("element ", at, " of output ", i, " is ", got[at],
                                              ", and on the CPU ", right[at]));
    }
  }
  return absl::OkStatus();
}

struct Solved {
  Results results;
  Seconds time;
};

absl::StatusOr<Solved> SolveAlone(Device& device, const Case& tested) {
  SW_ASSIGN_OR_RETURN(Trial trial, Trial::Create(device, tested, 1));
  SW_ASSIGN_OR_RETURN(const Seconds time, trial.Run());
  SW_ASSIGN_OR_RETURN(Results results, trial.ResultsOf(0));
  return Solved{std::move(results), time};
}

// The best time of a few launches. Each copy must have the bits that it has `alone`.
absl::StatusOr<Seconds> SolveTogether(Device& device, const Case& tested, size_t count,
                                      const Results& alone) {
  SW_ASSIGN_OR_RETURN(Trial trial, Trial::Create(device, tested, count));
  Seconds best = Seconds::max();
  for (int round = 0; round < 3; ++round) {
    SW_ASSIGN_OR_RETURN(const Seconds time, trial.Run());
    best = std::min(best, time);
  }
  for (size_t copy = 0; copy < count; ++copy) {
    SW_ASSIGN_OR_RETURN(const Results results, trial.ResultsOf(copy));
    if (results == alone) continue;
    return absl::InternalError(
        absl::StrCat("copy ", copy, " of ", count, " in one launch has other bits than alone"));
  }
  return best;
}

// Returns the speed, in the case's unit.
absl::StatusOr<double> Test(Device& device, Device& reference, const Case& tested) {
  SW_ASSIGN_OR_RETURN(const Solved expected, SolveAlone(reference, tested));
  SW_ASSIGN_OR_RETURN(const Solved alone, SolveAlone(device, tested));
  SW_RETURN_IF_ERROR(Compare(tested, alone.results, expected.results));

  size_t most = kMostCopies;
  for (const Side side : {kDevice, kHost}) {
    const size_t room = std::min(kMostBytes[side], device.info().free_memory_bytes / 4);
    most = std::min(most, room / std::max<size_t>(tested.images[side].size(), 1));
  }
  // A first launch may be slow for other reasons, but not by this much.
  Seconds time = alone.time / 10;
  double speed = tested.work / alone.time.count();
  for (size_t count = 1; time < kLongEnough && count < most;) {
    count = std::min(8 * count, most);
    SW_ASSIGN_OR_RETURN(time, SolveTogether(device, tested, count, alone.results));
    speed = tested.work * static_cast<double>(count) / time.count();
  }
  return speed;
}

}  // namespace
}  // namespace self_test

int SelfTest(Device& device, Device& reference, std::ostream& out) {
  int failures = 0;
  for (const auto cases : {self_test::AttentionCases, self_test::EmbeddingCases}) {
    for (const self_test::Case& tested : cases()) {
      const absl::StatusOr<double> speed = self_test::Test(device, reference, tested);
      failures += speed.ok() ? 0 : 1;
      out << absl::StrFormat("  %-46s ", tested.name)
          << (speed.ok() ? absl::StrFormat("ok %10.4g %s", *speed, tested.unit)
                         : absl::StrCat("FAILED: ", speed.status().message()))
          << '\n'
          << std::flush;
    }
  }
  return failures;
}

}  // namespace sidewarp::kernels
