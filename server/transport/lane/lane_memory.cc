#include "server/transport/lane/lane_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "sidewarp/status_macros.h"

namespace sidewarp::server {

absl::StatusOr<std::shared_ptr<LaneMemory>> LaneMemory::Create(size_t size, Budget& total,
                                                               std::shared_ptr<Budget> client,
                                                               const DevicePool& pool,
                                                               FileDescriptor& file) {
  auto memory = std::make_shared<LaneMemory>();
  memory->client_budget_ = std::move(client);
  SW_ASSIGN_OR_RETURN(memory->client_share_, memory->client_budget_->Take(size));
  SW_ASSIGN_OR_RETURN(memory->total_share_, total.Take(size));

  file = FileDescriptor(memfd_create("sidewarp-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "making lane memory");
  }
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping lane memory");
  memory->mapping_ = kernels::Allocation(data, size, [data, size] { munmap(data, size); });
  SW_ASSIGN_OR_RETURN(memory->registrations_, pool.Register(memory->bytes()));
  return memory;
}

}  // namespace sidewarp::server
