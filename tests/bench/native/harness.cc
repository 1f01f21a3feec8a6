#include "tests/bench/native/harness.h"

#include <string>

#include "kernels/open_device.h"

namespace sidewarp::bench {

absl::Status Harness::Open(const char* device_name, int cpu_threads) {
  SW_ASSIGN_OR_RETURN(const kernels::DeviceId id, kernels::DeviceId::Parse(device_name));
  SW_ASSIGN_OR_RETURN(device_, kernels::OpenDevice(id, cpu_threads));
  SW_ASSIGN_OR_RETURN(stream_, device_->CreateStream());
  for (Slot& slot : slots_) {
    SW_ASSIGN_OR_RETURN(slot.plan, kernels::PlanBuffer::Create(*device_));
    SW_ASSIGN_OR_RETURN(slot.done, device_->CreateEvent(kernels::Event::Kind::kPlain));
  }
  return absl::OkStatus();
}

const char* ErrorText(const absl::Status& status) {
  thread_local std::string text;
  if (status.ok()) return nullptr;
  text = status.ToString();
  return text.c_str();
}

extern "C" const char* sw_open(const char* device_name, int cpu_threads, Harness** harness,
                               void** stream) {
  auto opened = std::make_unique<Harness>();
  const absl::Status status = opened->Open(device_name, cpu_threads);
  if (status.ok()) {
    *stream = opened->stream().native_handle();
    *harness = opened.release();
  }
  return ErrorText(status);
}

}  // namespace sidewarp::bench
