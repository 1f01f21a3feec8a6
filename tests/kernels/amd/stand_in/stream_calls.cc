// The stand-in's calls about streams, copies and events.
#include <chrono>
#include <cstring>
#include <memory>
#include <optional>

#include "tests/kernels/amd/stand_in/machine.h"

namespace sidewarp::kernels::hip::abi {

using testing::stand_in::Machine;
using testing::stand_in::TheMachine;

struct Event {
  struct Recording {
    absl::Notification reached;
    std::chrono::steady_clock::time_point time;
  };

  std::shared_ptr<Recording> Last() {
    const absl::MutexLock lock(mutex);
    return last;
  }

  int device = 0;
  bool timed = false;
  absl::Mutex mutex;
  std::shared_ptr<Recording> last ABSL_GUARDED_BY(mutex);
};

Error hipStreamCreateWithFlags(Stream** stream, unsigned flags) {
  // Other streams wait for the null stream, and these do not.
  if (flags != kStreamNonBlocking) return Error::kInvalidValue;
  TheMachine().AddStream(*stream = new Stream{.device = Machine::current});
  return Error::kSuccess;
}

Error hipStreamDestroy(Stream* stream) {
  if (!TheMachine().RemoveStream(stream)) return Error::kInvalidHandle;
  delete stream;
  return Error::kSuccess;
}

Error hipStreamSynchronize(Stream* stream) {
  Stream& used = TheMachine().StreamOrNull(stream);
  used.queue.Finish();
  return TheMachine().gpus[used.device].state();
}

Error hipMemsetAsync(void* to, int byte, size_t bytes, Stream* stream) {
  const auto range = TheMachine().memory.Find(to);
  if (!range || !range->Holds(to, bytes)) return Error::kInvalidValue;
  TheMachine().StreamOrNull(stream).queue.Add([=] { std::memset(to, byte, bytes); });
  return Error::kSuccess;
}

Error hipMemcpyAsync(void* to, const void* from, size_t bytes, CopyKind kind, Stream* stream) {
  return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

Error hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                       size_t row_bytes, size_t rows, CopyKind kind, Stream* stream) {
  if (row_bytes == 0 || rows == 0) return Error::kSuccess;
  if (kind != CopyKind::kDefault) return Error::kInvalidValue;
  bool pageable = false;
  for (const auto& [data, pitch] :
       {std::pair<const void*, size_t>{to, to_pitch}, {from, from_pitch}}) {
    if (data == nullptr || pitch < row_bytes) return Error::kInvalidValue;
    const auto range = TheMachine().memory.Find(data);
    if (range && !range->Holds(data, (rows - 1) * pitch + row_bytes)) return Error::kInvalidValue;
    pageable |= !range;
  }
  auto& queue = TheMachine().StreamOrNull(stream).queue;
  queue.Add([=] {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_pitch,
                  static_cast<const char*>(from) + row * from_pitch, row_bytes);
    }
  });
  if (pageable) queue.Finish();
  return Error::kSuccess;
}

Error hipEventCreateWithFlags(Event** event, unsigned flags) {
  if ((flags & ~kEventDisableTiming) != 0) return Error::kInvalidValue;
  *event = new Event{.device = Machine::current, .timed = flags == 0};
  return Error::kSuccess;
}

Error hipEventDestroy(Event* event) {
  delete event;
  return Error::kSuccess;
}

Error hipEventRecord(Event* event, Stream* stream) {
  Stream& used = TheMachine().StreamOrNull(stream);
  if (event->device != used.device) return Error::kInvalidHandle;
  const absl::MutexLock lock(event->mutex);
  used.queue.Add([recording = event->last = std::make_shared<Event::Recording>()] {
    recording->time = std::chrono::steady_clock::now();
    recording->reached.Notify();
  });
  return Error::kSuccess;
}

Error hipStreamWaitEvent(Stream* stream, Event* event, unsigned flags) {
  if (flags != 0) return Error::kInvalidValue;
  TheMachine().StreamOrNull(stream).queue.Add([recording = event->Last()] {
    if (recording != nullptr) recording->reached.WaitForNotification();
  });
  return Error::kSuccess;
}

Error hipEventQuery(Event* event) {
  // A caller that spins would take the core from the emulator.
  constexpr absl::Duration kPatience = absl::Microseconds(300);
  const auto recording = event->Last();
  if (recording != nullptr && !recording->reached.WaitForNotificationWithTimeout(kPatience)) {
    return Error::kNotReady;
  }
  return TheMachine().gpus[event->device].state();
}

Error hipEventElapsedTime(float* milliseconds, Event* start, Event* stop) {
  const auto first = start->Last(), second = stop->Last();
  if (!start->timed || !stop->timed || start->device != stop->device || !first || !second) {
    return Error::kInvalidHandle;
  }
  if (!first->reached.HasBeenNotified() || !second->reached.HasBeenNotified()) {
    return Error::kNotReady;
  }
  *milliseconds = std::chrono::duration<float, std::milli>(second->time - first->time).count();
  return Error::kSuccess;
}

}  // namespace sidewarp::kernels::hip::abi
