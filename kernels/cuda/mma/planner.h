// Turns sequences into launches of the mma.sync kernels.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_PLANNER_H_
#define SIDEWARP_KERNELS_CUDA_MMA_PLANNER_H_
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "kernels/cuda/mma/plan.h"
#include "kernels/cuda/mma/tiling.h"
#include "kernels/kernel.h"

namespace sidewarp::kernels::mma {

// Kernels are numbered as kTilings, and after them comes the one that only appends.
inline constexpr size_t kAppendKernel = kTilings.size();

// A plan on its way from registered host memory to the device.
struct Upload {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  size_t bytes = 0;  // A multiple of 16. May be 0.
};

struct Grid {
  size_t kernel = 0;
  int blocks = 0;  // Each calls Attend or AppendOnly of block.h.
  int cluster_blocks = 1;
  size_t argument_bytes = 0;  // The rest of the Arguments is never read.
};

struct Backend {
  Scratch* scratch = nullptr;  // In device memory, with its counters at 0.
  int max_cluster_blocks = 1;  // Of any flat tiling.
  // Starts the grid, after the upload.
  absl::AnyInvocable<absl::Status(const Upload& upload, const Grid& grid,
                                  const Arguments& arguments, Stream& stream)>
      launch;
};

// The tiling for a sequence with this many rows to a KV head.
size_t TilingFor(DType stored, int dim, int64_t rows);

// Collects the problems of a launch, all of one stored type and width of tiling.
class Planner {
 public:
  explicit Planner(Backend backend) : backend_(std::move(backend)) {}

  // Starts over.
  void Begin(const PlanMemory& memory);

  // Returns where in the plan it has put them.
  uint32_t AddPageNumbers(std::span<const uint32_t> numbers);
  // Adds `sequences` of one length. Their blocks, tiles and splits are filled in here.
  void Add(const Segment& segment, int32_t sequences = 1);
  // Splits what has been added since the last call, by looking at nothing else.
  // Then keeps only these KV heads of it.
  void EndProblem(int32_t first_kv_head, int32_t end_kv_head);

  // Takes one launch for decodes. Prompts take one to append and one to attend. Further ones follow
  // only if the splits of all problems overflow the Scratch.
  absl::Status Launch(Stream& stream);
  // Launches without a FinishSignal, and waits until the plan's memory can be used again.
  absl::Status LaunchAndStartOver(Stream& stream);

 private:
  struct Entry {
    Segment segment;
    int64_t items = 0;  // For the append, blocks.
    int32_t keys = 0;   // That an item attends to, at most.
  };
  // What one kernel has to do.
  struct Queue {
    size_t kernel = 0;
    std::vector<Entry> entries;
    size_t ended = 0;  // How many belong to earlier problems.
  };
  struct Run {
    size_t kernel = 0;
    uint32_t segments_at = 0;
    int32_t segments = 0;
    int32_t first_item = 0;
    int64_t blocks_each = 0;  // 0 if its segments differ.
    int32_t splits = 0;       // Likewise.
    uint32_t problem_at = 0;  // As in Arguments.
    int64_t items = 0;
    int64_t blocks = 0;
    int64_t counters = 0;
    int64_t partial_floats = 0;
  };

  // Returns where in the plan it has put them.
  template <class T>
  uint32_t Write(std::span<const T> values);
  static void Split(std::span<Entry> entries, const Tiling& tiling);
  void WriteRuns(Queue& queue);
  bool FitsClusters(const Run& run) const;

  Backend backend_;
  PlanMemory memory_;
  size_t bytes_ = 0;
  Queue appends_, decodes_, prompts_;
  std::vector<Run> runs_;
};

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_PLANNER_H_
