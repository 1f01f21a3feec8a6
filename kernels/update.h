// The backward pass of a lookup, fused with one step of an optimizer, as a kernel sees it.
//
// It has two stages. The sort needs only the lookup's inputs. The step needs only the sort's result
// and the gradients. One problem may run either or both, so a lookup can be followed by a sort
// whose result waits for the gradients.
#ifndef SIDEWARP_KERNELS_UPDATE_H_
#define SIDEWARP_KERNELS_UPDATE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/kernel.h"
#include "kernels/lookup.h"
#include "sidewarp/dtype.h"

namespace sidewarp::kernels {

// With g the sum of all of a problem's gradients for row w. The values are those of
// sidewarp.v1.Optimizer.
enum class Optimizer : uint8_t {
  kRowwiseAdagrad = 0,  // m += mean(g^2); w -= lr * g / (sqrt(m) + eps)
  kSgd = 1,             // w -= lr * g
};

// Where a step puts a table's new rows, in no particular order, if the table must stay as it is.
// Each array has room for MostChangedRows. A RowsProblem can write them to the table later.
struct StagedRows {
  int64_t* count = nullptr;  // Set by the step.
  int64_t* rows = nullptr;
  void* data = nullptr;
  float* moments = nullptr;  // Unused by SGD.
};

// What a step needs of a table beside its TableView.
struct UpdateTarget {
  float* moments = nullptr;  // One for each row. Unused by SGD.
  StagedRows staged;         // Used if the problem is staged.
};

// Pointers are addresses that the device can use, as in LookupProblem.
//
// The problems of a launch are steps in their order, and each sees the rows of those before it. The
// same problem on the same rows gives the same bits.
struct UpdateProblem {
  // The forward pass, whose `out` is unused. Both stages get the same features, batch and
  // host_offsets. Only the sort reads offsets, ids and weights. Either stage fills in the report.
  LookupProblem lookup;
  bool sort = true;
  bool step = true;

  // Device memory of the sizes that UpdateKernel::MemoryOf gives, aligned to kTensorAlignment. The
  // sort writes `sorted` and the step only reads it. Nothing in `scratch` lasts.
  std::byte* sorted = nullptr;
  std::byte* scratch = nullptr;

  // The rest is for the step.
  const void* grads = nullptr;          // Dense, in the shape of the lookup's result.
  DType grads_dtype = DType::kFloat32;  // float32, float16 or bfloat16.
  Optimizer optimizer = Optimizer::kRowwiseAdagrad;
  float learning_rate = 0;
  float epsilon = 0;
  // 16-bit rows are rounded by random bits that depend on this, the row and the column alone, so
  // give each step another.
  uint64_t seed = 0;
  bool skip_bad_ids = false;  // Otherwise one bad id leaves every row as it is, and stages none.
  bool staged = false;        // Leave rows and moments as they are, and fill in the StagedRows.
  // One for each feature. Features that name one table have the same.
  std::span<const UpdateTarget> targets;
};

struct UpdateMemory {
  size_t sorted_bytes = 0;
  size_t scratch_bytes = 0;
};

// A bound on the rows that an update changes in the table of lookup.features[feature].
int64_t MostChangedRows(const LookupProblem& lookup, size_t feature);

// Check, PlanBytes and MemoryOf read lookup.host_offsets. Problems without ids may be launched.
class UpdateKernel : public Kernel<UpdateProblem> {
 public:
  // Thread-safe. The sizes depend on problem.lookup alone. REQUIRES: `problem` passes Check.
  virtual UpdateMemory MemoryOf(const UpdateProblem& problem) const = 0;
};

}  // namespace sidewarp::kernels

#endif  // SIDEWARP_KERNELS_UPDATE_H_
