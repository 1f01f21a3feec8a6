#include "server/engine/device_pool.h"

#include <utility>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

template <class Memory>
absl::StatusOr<Memory> SizedBy(std::string_view flag, absl::StatusOr<Memory> memory) {
  if (memory.ok()) return memory;
  return absl::Status(memory.status().code(),
                      absl::StrCat(memory.status().message(), "; give a smaller ", flag));
}

absl::StatusOr<PoolMember> MakeMember(DeviceSetup& setup, const ExecutorOptions& options,
                                      ExecutorObserver& observer) {
  PoolMember member = {.device = std::move(setup.device)};
  if (!member.info().is_host) {
    SW_ASSIGN_OR_RETURN(member.call_memory,
                        SizedBy("--device-memory", member.device->Allocate(setup.call_bytes)));
    member.call_arena =
        std::make_unique<Arena>(absl::StrCat("call memory on ", setup.name, " (--device-memory)"),
                                std::span(member.call_memory.data(), member.call_memory.size()));
  }
  member.table_budget = std::make_unique<Budget>(
      absl::StrCat("table memory on ", setup.name, " (--table-memory)"), setup.table_bytes);
  if (setup.kv_bytes > 0) {
    SW_ASSIGN_OR_RETURN(member.kv_memory,
                        SizedBy("--kv-memory", member.device->Allocate(setup.kv_bytes)));
  }
  SW_ASSIGN_OR_RETURN(Pipeline pipeline, Pipeline::Create(*member.device));
  SW_ASSIGN_OR_RETURN(LongPipeline long_pipeline,
                      LongPipeline::Create(*member.device, pipeline.compute_stream()));
  member.executor = std::make_unique<Executor>(setup.name, member.info(), std::move(pipeline),
                                               std::move(long_pipeline), options, observer);
  return member;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DevicePool>> DevicePool::Create(std::vector<DeviceSetup> devices,
                                                               size_t host_bytes,
                                                               const ExecutorOptions& options,
                                                               ExecutorObserver& observer) {
  std::unique_ptr<DevicePool> pool(new DevicePool);
  for (DeviceSetup& setup : devices) {
    absl::StatusOr<PoolMember> member = MakeMember(setup, options, observer);
    SW_RETURN_IF_ERROR(InContext(setup.name, member.status()));
    pool->members_.push_back(*std::move(member));
  }
  SW_ASSIGN_OR_RETURN(pool->host_memory_,
                      SizedBy("--host-memory", kernels::MapHostMemory(host_bytes)));
  const std::span memory(pool->host_memory_.data(), host_bytes);
  SW_ASSIGN_OR_RETURN(pool->host_registrations_, SizedBy("--host-memory", pool->Register(memory)));
  pool->host_arena_ = std::make_unique<Arena>("call memory on the host (--host-memory)", memory);
  return pool;
}

DevicePool::~DevicePool() {
  // Their last jobs still hold blocks of the host arena.
  for (PoolMember& member : members_) member.executor.reset();
}

absl::StatusOr<const PoolMember*> DevicePool::Choose(
    absl::FunctionRef<absl::Status(const PoolMember&)> accepts,
    absl::FunctionRef<int64_t(const PoolMember&)> rank) const {
  const PoolMember* best = nullptr;
  std::pair<bool, int64_t> best_rank;
  absl::Status refusal;
  for (const PoolMember& member : members_) {
    if (const absl::Status status = accepts(member); !status.ok()) {
      refusal.Update(status);
    } else if (member.executor->failed()) {
      refusal = member.executor->failure();  // The request is sound, so this is the reason.
    } else if (const std::pair order(member.info().is_host, rank(member));
               best == nullptr || order < best_rank) {
      best = &member;
      best_rank = order;
    }
  }
  if (best == nullptr) return refusal;
  return best;
}

absl::StatusOr<const PoolMember*> DevicePool::Find(std::string_view name) const {
  for (const PoolMember& member : members_) {
    if (member.name() != name) continue;
    SW_RETURN_IF_ERROR(member.executor->failure());
    return &member;
  }
  return absl::NotFoundError(absl::StrCat("device ", Quoted(name),
                                          " is not in the pool, which has ",
                                          SomeNames(members_, &PoolMember::name)));
}

absl::StatusOr<std::vector<kernels::Allocation>> DevicePool::Register(
    std::span<std::byte> memory) const {
  std::vector<kernels::Allocation> registrations;
  for (const PoolMember& member : members_) {
    if (member.executor->failed()) continue;
    SW_ASSIGN_OR_RETURN(registrations.emplace_back(),
                        member.device->RegisterHostMemory(memory.data(), memory.size()));
  }
  return registrations;
}

absl::Status CheckReaches(const PoolMember& member, const Workspace& workspace) {
  SW_ASSIGN_OR_RETURN(const std::string_view gpu, workspace.RequiredGpu());
  if (gpu.empty() || gpu == member.info().uuid) return absl::OkStatus();
  return Invalid("this call has tensors in a GPU's memory, and ", member.name(),
                 ", which would run it, is another device");
}

}  // namespace sidewarp::server
