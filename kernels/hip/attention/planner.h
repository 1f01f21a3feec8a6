// Turns sequences into launches of the attention kernels.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_PLANNER_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_PLANNER_H_
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/hip/attention/plan.h"
#include "kernels/hip/launcher.h"
#include "kernels/kernel.h"

namespace sidewarp::kernels::hip {

// A sequence with more rows to a KV head is a prompt: it keeps three of the eight waves busy.
inline constexpr int kMaxDecodeRows = 96;
// One with fewer takes one Segment, and any other at most two.
inline constexpr int kLeastRowsOfTwoSegments = 128 * kWaveRows;

class Planner {
 public:
  Planner(Launcher& launcher, std::span<std::byte> scratch);

  // Starts over.
  void Begin(const PlanMemory& memory);

  // Returns where the device will find them.
  template <class T>
  const T* Put(std::span<const T> values) {
    const size_t at = (bytes_ + alignof(T) - 1) / alignof(T) * alignof(T);
    if (!values.empty()) std::memcpy(memory_.host + at, values.data(), values.size_bytes());
    bytes_ = at + values.size_bytes();
    return reinterpret_cast<const T*>(memory_.device + at);
  }

  // `segment` has all rows of its sequences, and `request` is the host's copy of its own. How it is
  // cut up depends on one sequence's lengths alone, so no batch and no GPU changes a bit.
  void Attend(const Request& request, Segment segment);
  // Here the rows are the sequence's last tokens.
  void Append(const Request& request, Segment segment);

  // Uploads the plan, appends, and then starts each kernel that has work and its merge.
  absl::Status Launch(Stream& stream);

 private:
  struct Entry {
    Segment segment;
    int64_t items;
    int64_t item_floats;  // Of scratch memory.
  };
  // What one kernel has to do.
  struct Queue {
    std::vector<Entry> entries;
    const Segment* uploaded = nullptr;
  };

  void Add(size_t kernel, const Request& request, const Segment& segment);
  void Write(Queue& queue);
  absl::Status LaunchQueue(size_t kernel, Stream& stream);

  Launcher& launcher_;
  const std::span<std::byte> scratch_;
  PlanMemory memory_;
  size_t bytes_ = 0;
  std::vector<Queue> queues_;
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_PLANNER_H_
