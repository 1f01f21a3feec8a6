// The shared memory that the server makes for a client.
#ifndef SIDEWARP_SERVER_TRANSPORT_LANE_LANE_MEMORY_H_
#define SIDEWARP_SERVER_TRANSPORT_LANE_LANE_MEMORY_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/allocation.h"
#include "server/base/budget.h"
#include "server/base/buffer.h"
#include "server/engine/device_pool.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {

// A memfd, sealed so that the client cannot shrink it under us, mapped, and registered with every
// device. Making and destroying one are slow.
class LaneMemory final : public Buffer {
 public:
  // Counts against both budgets. `file` receives the descriptor to hand to the client.
  static absl::StatusOr<std::shared_ptr<LaneMemory>> Create(size_t size, Budget& total,
                                                            std::shared_ptr<Budget> client,
                                                            const DevicePool& pool,
                                                            FileDescriptor& file);

  std::span<std::byte> bytes() const override { return {mapping_.data(), mapping_.size()}; }
  const std::shared_ptr<Budget>& client_budget() const { return client_budget_; }

 private:
  std::shared_ptr<Budget> client_budget_;
  Budget::Share client_share_, total_share_;
  kernels::Allocation mapping_;
  std::vector<kernels::Allocation> registrations_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LANE_LANE_MEMORY_H_
