#include "client/cpp/call.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {

absl::Status CancelledError() { return absl::CancelledError("the call was cancelled"); }

absl::Status TimedOutError() {
  return absl::DeadlineExceededError("the call was not answered within its timeout");
}

void Call::Start(std::shared_ptr<Route> route, const CallOptions& options,
                 absl::AnyInvocable<void() &&> on_finish) {
  route_ = std::move(route);
  deadline_ = DeadlineAfter(options.timeout);
  has_callback_ = on_finish != nullptr;
  on_finish_ = std::move(on_finish);
  if (options.stop.stop_possible()) on_stop_.emplace(options.stop, Canceller{this});
  if (absl::Status status = Prepare(options.cuda_stream); !status.ok()) {
    return Finish(std::move(status));
  }
  Send();
}

absl::Status Call::Prepare(void* cuda_stream) {
  for (const Operand& output : outputs()) {
    if (output.tensor->has_value() && !output.tensor->writable()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s borrows const memory; an output must be writable", output.name));
    }
  }
  for (Operand& operand : operands_) {
    const Tensor& tensor = *operand.tensor;
    if (!tensor.has_value()) continue;
    if (ByteSize(tensor.dtype(), tensor.shape()) != operand.size) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is %s %s, which does not match the %d bytes that it borrows", operand.name,
          NameOf(tensor.dtype()), ShapeText(tensor.shape()), operand.size));
    }
    if (tensor.on_gpu()) {
      SW_ASSIGN_OR_RETURN(operand.placement, Memory::Of(tensor)->AsGpuMemory()->Lend(
                                                 tensor.bytes(), cuda_stream, deadline_));
    }
  }
  return Begin();
}

void Call::Send() {
  if (absl::Status status = Interruption(); !status.ok()) return Finish(std::move(status));
  for (Operand& operand : operands_) {
    if (!operand.tensor->on_gpu()) operand.placement.reset();
  }
  // The call, and with it the last reference to the route, may be gone before Send returns.
  const std::shared_ptr<Route> route = route_;
  route->Send(*this);
}

void Call::SendAvoidingLane() {
  avoids_lane_ = true;
  Send();
}

void Call::Finish(absl::Status status) {
  if (std::exchange(send_again_, false) && status.ok()) return Send();
  if (!Conclude(status)) return;
  status_ = std::move(status);
  if (has_callback_) return std::exchange(on_finish_, nullptr)();
  const MutexLock lock(mutex_);
  finished_ = true;
  changed_.notify_all();
}

bool Call::WaitUntil(Deadline until) {
  int driven_attempts = 0;
  while (true) {
    std::shared_ptr<Carrier> carrier;
    uint64_t ticket = 0;
    {
      MutexLock lock(mutex_);
      while (!finished_ && attempts_ == driven_attempts) {
        if (HasPassed(until)) return false;
        lock.WaitUntil(changed_, until);
      }
      if (finished_) return true;
      driven_attempts = attempts_;
      carrier = carrier_.lock();
      ticket = ticket_;
    }
    if (carrier != nullptr) carrier->Drive(ticket, until);
  }
}

void Call::Cancel() {
  std::shared_ptr<Carrier> carrier;
  uint64_t ticket = 0;
  {
    const MutexLock lock(mutex_);
    if (finished_ || cancelled_.exchange(true)) return;
    carrier = carrier_.lock();
    ticket = ticket_;
  }
  if (carrier != nullptr) carrier->Cancel(ticket);
}

absl::Status Call::Interruption() const {
  if (cancelled()) return CancelledError();
  return HasPassed(deadline_) ? TimedOutError() : absl::OkStatus();
}

void Call::Attach(std::weak_ptr<Carrier> carrier, uint64_t ticket) {
  const MutexLock lock(mutex_);
  carrier_ = std::move(carrier);
  ticket_ = ticket;
  ++attempts_;
  changed_.notify_all();
}

void Call::AddInput(std::string_view name, const Tensor& tensor) {
  if (!tensor.has_value()) return;
  operands_.push_back({.name = name, .tensor = &tensor, .size = tensor.bytes().size()});
  ++input_count_;
}

void Call::AddOutput(std::string_view name, const Tensor& given, size_t size) {
  operands_.push_back(
      {.name = name, .tensor = &given, .size = given.has_value() ? given.bytes().size() : size});
}

const Operand& Call::OperandOf(const Tensor& tensor) const {
  return *std::ranges::find(operands_, &tensor, &Operand::tensor);
}

}  // namespace sidewarp::internal
