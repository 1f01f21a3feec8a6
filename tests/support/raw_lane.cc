#include "tests/support/raw_lane.h"

#include <poll.h>
#include <sys/mman.h>

#include <utility>

#include "absl/log/check.h"
#include "tests/support/test_services.h"

namespace sidewarp::testing {

RawLane::RawLane(const std::string& path, uint64_t lane, uint64_t size, uint32_t version)
    : socket_(ConnectForPackets(path).value()) {
  v1::LaneHello hello;
  hello.set_version(version);
  hello.set_size(size);
  hello.set_lane(lane);
  CHECK_OK(SendPacket(socket_.get(), hello.SerializeAsString()));
  pollfd readable = {socket_.get(), POLLIN};
  CHECK_EQ(poll(&readable, 1, 60'000), 1);
  Packet packet = ReceivePacket(socket_.get()).value();
  CHECK(welcome_.ParseFromString(packet.bytes));
  file_ = std::move(packet.passed);
  if (!file_.valid()) return;
  const size_t bytes = welcome_.size();
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  PCHECK(data != MAP_FAILED);
  mapping_ = kernels::Allocation(data, bytes, [data, bytes] { munmap(data, bytes); });
}

void RawLane::Send(std::string_view message) {
  CHECK_LE(message.size(), lane::kMinRoom);
  const size_t offset = sizeof(lane::Header) + size_t{sent_ % lane::kRingEntries} * lane::kMinRoom;
  message.copy(At<char>(offset), message.size());
  Push({offset, static_cast<uint32_t>(message.size()), lane::kMinRoom});
}

void RawLane::Push(const lane::Entry& entry) {
  header().request_ring[sent_++ % lane::kRingEntries].Store(entry);
  header().requests = sent_;
  WakeIfSleeping(header().server_sleeps, socket_.get());
}

void RawLane::WakeServer() { SendPacket(socket_.get(), "!").IgnoreError(); }

v1::CallResponse RawLane::Receive() {
  CHECK(Eventually([this] { return header().completions != received_; }));
  const lane::Entry entry = header().completion_ring[received_++ % lane::kRingEntries].Load();
  v1::CallResponse response;
  CHECK(response.ParseFromString(std::string_view(At<char>(entry.offset), entry.size)));
  return response;
}

bool RawLane::ClosedByServer() { return !ReadWakeUps(socket_.get()); }

}  // namespace sidewarp::testing
