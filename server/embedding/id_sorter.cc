#include "server/embedding/id_sorter.h"

#include <algorithm>
#include <new>
#include <utility>

#include "server/base/errors.h"
#include "server/embedding/lone_launch.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// The two kernels are under way together, so each gets half of the PlanMemory.
constexpr size_t kHalfPlan = kernels::PlanMemory::kBytes / 2;
constexpr size_t kHalfPlanProblemBytes = kernels::PlanMemory::kProblemBytes - kHalfPlan;

}  // namespace

absl::StatusOr<std::unique_ptr<IdSorter>> IdSorter::Create(
    const std::shared_ptr<Model>& model, std::shared_ptr<const FeatureList> features,
    const kernels::LookupProblem& lookup, bool skip_bad_ids, const DevicePool& pool) {
  auto sorter = std::make_unique<IdSorter>();
  kernels::Device& device = *(sorter->device_ = model->member->device.get());
  kernels::UpdateProblem& sort = sorter->sort_;
  sort = {.lookup = lookup, .step = false, .skip_bad_ids = skip_bad_ids};
  SW_RETURN_IF_ERROR(InContext("keep_ids", device.update().Check(sort)));
  if (std::max(device.lookup().PlanBytes(lookup), device.update().PlanBytes(sort)) >
      kHalfPlanProblemBytes) {
    return absl::ResourceExhaustedError(absl::StrCat("keep_ids: ", lookup.features.size(),
                                                     " features are too many; split the call"));
  }
  const kernels::UpdateMemory sizes = device.update().MemoryOf(sort);
  Arena& arena = DeviceArena(pool, *model->member);
  SW_ASSIGN_OR_RETURN(Arena::Block sorted, arena.Take(sizes.sorted_bytes));
  SW_ASSIGN_OR_RETURN(sorter->scratch_, arena.Take(sizes.scratch_bytes));
  SW_ASSIGN_OR_RETURN(sorter->report_, pool.host_arena().Take(sizeof(kernels::LookupReport)));
  sort.sorted = sorted.data();
  sort.scratch = sorter->scratch_.data();
  sort.lookup.report = new (sorter->report_.data()) kernels::LookupReport;

  sorter->result_ = std::make_shared<SortedIds>(
      model, std::move(features),
      std::vector(lookup.host_offsets.begin(), lookup.host_offsets.end()), lookup, skip_bad_ids,
      &arena, std::move(sorted));
  sorter->result_->lookup.host_offsets = sorter->result_->offsets;
  return sorter;
}

absl::Status IdSorter::Launch(const kernels::LookupProblem* lookup, kernels::PlanMemory plan,
                              kernels::Stream& stream) const {
  plan.finish = nullptr;
  if (lookup != nullptr) SW_RETURN_IF_ERROR(device_->lookup().Launch({&lookup, 1}, plan, stream));
  const kernels::UpdateProblem* sort = &sort_;
  return device_->update().Launch({&sort, 1}, {plan.host + kHalfPlan, plan.device + kHalfPlan},
                                  stream);
}

}  // namespace sidewarp::server::embedding
