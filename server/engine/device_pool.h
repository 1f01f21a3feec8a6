// The server's devices, with the memory and the threads that are made for them at start.
#ifndef SIDEWARP_SERVER_ENGINE_DEVICE_POOL_H_
#define SIDEWARP_SERVER_ENGINE_DEVICE_POOL_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "server/base/arena.h"
#include "server/base/budget.h"
#include "server/engine/executor.h"
#include "server/engine/job.h"

namespace sidewarp::server {

// An open device and how much of it to use.
struct DeviceSetup {
  std::string name;
  std::unique_ptr<kernels::Device> device;
  size_t call_bytes = 0;  // Not for a device that works in host memory.
  size_t table_bytes = 0;
  size_t kv_bytes = 0;
};

struct PoolMember {
  std::unique_ptr<kernels::Device> device;
  kernels::Allocation call_memory;
  std::unique_ptr<Arena> call_arena;  // Null if the device works in host memory.
  std::unique_ptr<Budget> table_budget;
  kernels::Allocation kv_memory;
  std::unique_ptr<Executor> executor;

  const std::string& name() const { return executor->name(); }
  const kernels::DeviceInfo& info() const { return device->info(); }
};

// Thread-safe. It must outlive all jobs, blocks and registrations.
class DevicePool {
 public:
  // `host_bytes` of host memory hold the tensors of calls, for all devices together.
  static absl::StatusOr<std::unique_ptr<DevicePool>> Create(std::vector<DeviceSetup> devices,
                                                            size_t host_bytes,
                                                            const ExecutorOptions& options,
                                                            ExecutorObserver& observer);
  ~DevicePool();

  std::span<const PoolMember> members() const { return members_; }
  Arena& host_arena() const { return *host_arena_; }

  // Of the working devices that `accepts` has no error for, the one with the lowest `rank`. Any GPU
  // comes before any CPU. If there is none, the error says why.
  absl::StatusOr<const PoolMember*> Choose(
      absl::FunctionRef<absl::Status(const PoolMember&)> accepts,
      absl::FunctionRef<int64_t(const PoolMember&)> rank) const;

  // The device of that name, if it works.
  absl::StatusOr<const PoolMember*> Find(std::string_view name) const;

  // Admits a call by its bytes, as Workspace::Reserve describes.
  absl::Status Reserve(Workspace& workspace, const PoolMember& member,
                       size_t in_place_bytes) const {
    return workspace.Reserve(*host_arena_, member.call_arena.get(), in_place_bytes);
  }

  // Makes host memory usable by every working device until the result is dropped. Slow.
  absl::StatusOr<std::vector<kernels::Allocation>> Register(std::span<std::byte> memory) const;

 private:
  DevicePool() = default;

  std::vector<PoolMember> members_;
  kernels::Allocation host_memory_;
  std::vector<kernels::Allocation> host_registrations_;
  std::unique_ptr<Arena> host_arena_;
};

// OK unless some tensor of `workspace` lies on a GPU other than `member`.
absl::Status CheckReaches(const PoolMember& member, const Workspace& workspace);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_DEVICE_POOL_H_
