#include "kernels/hip/streams.h"

#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

class HipEvent final : public Event {
 public:
  explicit HipEvent(abi::Event* event) : event_(event) {}
  ~HipEvent() override { Api().hipEventDestroy(event_); }

  static abi::Event* Native(const Event& event) {
    return static_cast<const HipEvent&>(event).event_;
  }

  absl::StatusOr<bool> Reached() override {
    const abi::Error state = Api().hipEventQuery(event_);
    if (state == abi::Error::kNotReady) return false;
    SW_RETURN_IF_ERROR(ToStatus(state, "waiting for the GPU"));
    return true;
  }

  absl::StatusOr<std::chrono::nanoseconds> Since(const Event& earlier) const override {
    float millis = 0;
    SW_RETURN_IF_ERROR(ToStatus(Api().hipEventElapsedTime(&millis, Native(earlier), event_),
                                "hipEventElapsedTime"));
    return std::chrono::nanoseconds(static_cast<int64_t>(millis * 1e6));
  }

 private:
  abi::Event* const event_;
};

class HipStream final : public Stream {
 public:
  HipStream(const Gpu& gpu, abi::Stream* stream) : gpu_(gpu), stream_(stream) {}
  ~HipStream() override { Api().hipStreamDestroy(stream_); }

  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(Api().hipMemcpyAsync(to, from, bytes, abi::CopyKind::kDefault, stream_),
                    "hipMemcpyAsync");
  }
  absl::Status CopyRows(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                        size_t row_bytes, size_t rows) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(Api().hipMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows,
                                           abi::CopyKind::kDefault, stream_),
                    "hipMemcpy2DAsync");
  }
  absl::Status Record(Event& event) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(Api().hipEventRecord(HipEvent::Native(event), stream_), "hipEventRecord");
  }
  absl::Status Wait(const Event& event) override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(Api().hipStreamWaitEvent(stream_, HipEvent::Native(event), 0),
                    "hipStreamWaitEvent");
  }
  absl::Status Synchronize() override {
    SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
    return ToStatus(Api().hipStreamSynchronize(stream_), "waiting for the GPU");
  }
  void* native_handle() const override { return stream_; }

 private:
  const Gpu gpu_;
  abi::Stream* const stream_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> MakeStream(const Gpu& gpu) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  abi::Stream* stream = nullptr;
  SW_RETURN_IF_ERROR(ToStatus(Api().hipStreamCreateWithFlags(&stream, abi::kStreamNonBlocking),
                              "creating a stream"));
  return std::make_unique<HipStream>(gpu, stream);
}

absl::StatusOr<std::unique_ptr<Event>> MakeEvent(const Gpu& gpu, Event::Kind kind) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  abi::Event* event = nullptr;
  const unsigned flags = kind == Event::Kind::kTimed ? 0 : abi::kEventDisableTiming;
  SW_RETURN_IF_ERROR(ToStatus(Api().hipEventCreateWithFlags(&event, flags), "creating an event"));
  return std::make_unique<HipEvent>(event);
}

}  // namespace sidewarp::kernels::hip
