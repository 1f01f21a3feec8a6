// Launches that change or read tables, which take their turn among the lookups.
#ifndef SIDEWARP_SERVER_EMBEDDING_LONE_LAUNCH_H_
#define SIDEWARP_SERVER_EMBEDDING_LONE_LAUNCH_H_

#include <cstddef>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/table_rows.h"
#include "server/base/arena.h"
#include "server/engine/device_pool.h"
#include "server/engine/job.h"

namespace sidewarp::server::embedding {

// What the metrics call the launches of loads and exports.
inline constexpr std::string_view kTablesOp = "tables";

// Makes `job` share its launch with no other, and gives it all of the PlanMemory.
void KeepAlone(Job& job);

// A launch that shares with nobody, and that nothing but a failed device can stop.
struct LoneLaunch {
  using Start = absl::FunctionRef<absl::Status(const kernels::PlanMemory&, kernels::Stream&)>;

  // Both block until the launch has finished.
  absl::Status Run(Start start) const;
  // REQUIRES: the problems have passed CheckRowsProblems.
  absl::Status Run(std::span<const kernels::RowsProblem> problems) const;

  const PoolMember& member;
  std::string_view op = kTablesOp;
  Work work;
  Workspace* workspace = nullptr;  // If set, its inputs are uploaded first.
  Timing* timing = nullptr;        // If set, the launch's times are added to it.
};

// OK if one launch can take all `problems`, whose pointers need not be set.
absl::Status CheckRowsProblems(const PoolMember& member,
                               std::span<const kernels::RowsProblem> problems);
// Starts that launch, unless there is nothing to do.
absl::Status LaunchRows(const PoolMember& member, std::span<const kernels::RowsProblem> problems,
                        const kernels::PlanMemory& plan, kernels::Stream& stream);

// The call memory that lies on the device.
inline Arena& DeviceArena(const DevicePool& pool, const PoolMember& member) {
  return member.call_arena != nullptr ? *member.call_arena : pool.host_arena();
}

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_LONE_LAUNCH_H_
