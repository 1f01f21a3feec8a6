// Feeds arbitrary bytes to a lane: its rings, its messages and the tensors that they point to.
//
// An input is a list of patches, each a part, a place in it, a length and that many bytes. They are
// laid over a lane that holds four sound requests, so that small changes get deep into the server.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "server/transport/lane/lane.h"
#include "sidewarp/mutex.h"
#include "tests/support/test_services.h"

namespace sidewarp::server {
namespace {

constexpr size_t kMessages = sizeof(lane::Header);
constexpr size_t kTensors = kMessages + size_t{4} * lane::kMinRoom;
constexpr size_t kLaneBytes = kTensors + 2048;

// On the heap and of the exact size, so that ASan sees any step outside it.
struct HeapBuffer final : Buffer {
  std::span<std::byte> bytes() const override { return {memory, kLaneBytes}; }
  ~HeapBuffer() override { operator delete(memory, std::align_val_t{4096}); }

  std::byte* const memory =
      static_cast<std::byte*>(operator new(kLaneBytes, std::align_val_t{4096}));
};

void Place(v1::Placement& placement, size_t offset, size_t size) {
  placement.set_offset(kTensors + offset);
  placement.set_size(size);
}

std::string OpenCache(const Services& services) {
  const kv::Spec spec = {
      .layers = 1, .kv_heads = 2, .head_dim = 4, .value_dim = 4, .dtype = DType::kFloat32};
  const kv::CacheId id = services.caches.Create(spec, "").value().id;
  return {reinterpret_cast<const char*>(id.data()), sizeof id};
}

std::array<v1::CallRequest, 4> SoundRequests(const Services& services) {
  std::array<v1::CallRequest, 4> requests = {testing::OneBagLookup({0, 0, 0})};
  v1::LookupRequest& lookup = *requests[0].mutable_lookup();
  lookup.mutable_ids()->clear_data();
  Place(*lookup.mutable_ids()->mutable_placement(), 0, 12);
  Place(*lookup.mutable_out_placement(), 512, 512);

  v1::AttentionRequest& attention = *requests[1].mutable_attention();
  for (v1::Tensor* tensor : {attention.mutable_q(), attention.mutable_k(), attention.mutable_v()}) {
    tensor->set_dtype(v1::DATA_TYPE_FLOAT32);
    for (const int extent : {1, 2, 2, 4}) tensor->add_shape(extent);
    Place(*tensor->mutable_placement(), 16, 64);
  }
  attention.set_q_offset(1);
  attention.set_window_left(1);
  Place(*attention.mutable_out_placement(), 1024, 1024);

  v1::AttendKvCacheRequest& attend = *requests[2].mutable_attend_kv_cache();
  v1::KvStep& step = *attend.add_steps();
  step.set_id(OpenCache(services));
  step.set_queries(2);
  step.set_new_tokens(2);
  v1::AttentionRequest& packed = *attend.mutable_attention() = attention;
  for (v1::Tensor* tensor : {packed.mutable_q(), packed.mutable_k(), packed.mutable_v()}) {
    tensor->mutable_shape()->erase(tensor->shape().begin());
  }
  Place(*packed.mutable_out_placement(), 256, 256);

  v1::ExportKvCacheRequest& exported = *requests[3].mutable_export_kv_cache();
  exported.set_id(OpenCache(services));
  exported.set_end(0);
  Place(*exported.mutable_k_placement(), 128, 64);
  Place(*exported.mutable_v_placement(), 192, 64);
  return requests;
}

void Prepare(const Services& services, std::span<std::byte> memory,
             std::span<const uint8_t> patches) {
  std::ranges::fill(memory, std::byte{0});
  auto& header = *reinterpret_cast<lane::Header*>(memory.data());
  for (const v1::CallRequest& request : SoundRequests(services)) {
    const size_t offset = kMessages + size_t{header.requests} * lane::kMinRoom;
    CHECK(request.SerializeToArray(&memory[offset], lane::kMinRoom));
    header.request_ring[header.requests++].Store(
        {offset, static_cast<uint32_t>(request.ByteSizeLong()), lane::kMinRoom});
  }
  // Patches start within 128 bytes of one of these.
  constexpr std::array kParts = {size_t{0},
                                 offsetof(lane::Header, request_ring),
                                 kMessages,
                                 kMessages + lane::kMinRoom,
                                 kMessages + size_t{2} * lane::kMinRoom,
                                 kMessages + size_t{3} * lane::kMinRoom,
                                 kTensors};
  while (patches.size() > 3) {
    const size_t place = kParts[patches[0] % kParts.size()] + patches[1] % 128;
    const size_t size = std::min<size_t>(patches[2], patches.size() - 3);
    std::memcpy(&memory[place], &patches[3], size);
    patches = patches.subspan(3 + size);
  }
}

void Serve(const Services& services, const std::shared_ptr<Buffer>& memory) {
  Mutex mutex;
  std::condition_variable changed;
  std::vector<Lane::Call*> finished;
  Lane lane(services, std::make_shared<FileDescriptor>(), memory, /*grant=*/nullptr,
            [&](Lane::Call& call) {
              const MutexLock lock(mutex);
              finished.push_back(&call);
              changed.notify_one();
            });
  // A call's output may land on the ring and make more requests, so the rounds are bounded.
  for (int round = 0; round < 4 && lane.ReadRequests([&] { return round % 2 == 1; }); ++round) {
    while (!lane.idle()) {
      MutexLock lock(mutex);
      while (finished.empty()) lock.Wait(changed);
      for (Lane::Call* call : std::exchange(finished, {})) lane.Answer(*call);
    }
    lane.Publish();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static absl::NoDestructor<testing::TestServices> services;
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
  const auto memory = std::make_shared<HeapBuffer>();
  Prepare(services->get(), memory->bytes(), {data, size});
  Serve(services->get(), memory);
  CHECK_EQ(services->call_bytes_in_use(), 0U);
  services->AdvanceLeases(std::chrono::minutes(1));
  CHECK_EQ(services->kv_usage().used_pages, 0U);
  CHECK_EQ(memory.use_count(), 1);
  return 0;
}

}  // namespace sidewarp::server
