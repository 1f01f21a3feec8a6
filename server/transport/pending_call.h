// One call between its request and its reply, the same on every transport.
#ifndef SIDEWARP_SERVER_TRANSPORT_PENDING_CALL_H_
#define SIDEWARP_SERVER_TRANSPORT_PENDING_CALL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/base/clock.h"
#include "server/base/profiler_range.h"
#include "server/engine/job.h"
#include "server/transport/messages.h"
#include "server/transport/services.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::server {

// A transport derives from this, and takes each call through Admit, Submit, OnFinished and Reply.
// It may then use the object again. Only Cancel may be called at the same time as the others.
class PendingCall : public Caller {
 public:
  explicit PendingCall(const Services& services) : services_(services) {}

  // Checks the request and reserves its memory. The message is not needed afterwards. If the call
  // is refused, Reply says so.
  void Admit(const v1::AttentionRequest& request, const Origin& origin, Time deadline);
  void Admit(const v1::LookupRequest& request, const Origin& origin, Time deadline);
  void Admit(const v1::AttendKvCacheRequest& request, const Origin& origin, Time deadline);
  void Admit(const v1::ExportKvCacheRequest& request, const Origin& origin, Time deadline);
  // A write takes its place in line here, since a transport may admit the next before it submits.
  void Admit(const v1::UpsertRequest& request, const Origin& origin, Time deadline);
  void Admit(const v1::UpdateRequest& request, const Origin& origin, Time deadline);
  // Acting on a CancelRequest is left to the transport, which knows the other calls.
  void Admit(const v1::CallRequest& request, const Origin& origin);

  // Leads to exactly one OnFinished, maybe before it returns. The object must last until then.
  void Submit();
  // The same, but this thread sees a call of microseconds through, unless it is `needed` elsewhere
  // first. True if the call has finished by the return, which then stands for OnFinished.
  bool SubmitAndStay(absl::FunctionRef<bool()> needed = [] { return false; });

  // The call is dropped unless it has been launched. It finishes either way.
  void Cancel() { cancelled_ = true; }
  bool cancelled() const override { return cancelled_; }

  // Of the kind that was admitted. Records the call in the metrics and gives up its memory.
  absl::Status Reply(v1::AttentionResponse& response);
  absl::Status Reply(v1::LookupResponse& response);
  absl::Status Reply(v1::AttendKvCacheResponse& response);
  absl::Status Reply(v1::ExportKvCacheResponse& response);
  absl::Status Reply(v1::UpsertResponse& response);
  absl::Status Reply(v1::UpdateResponse& response);
  void Reply(v1::CallResponse& response);

  // The CallRequest's.
  uint64_t id() const { return id_; }
  // Of the tensors that it holds. Between Admit and Submit only.
  size_t bytes() const;

 protected:
  // On any thread, often an executor's, so it must not block, and should leave Reply to another.
  virtual void OnFinished() = 0;

 private:
  enum class Progress : uint8_t { kUnwatched, kWatched, kFinished };

  ProfilerRange Arrive();
  template <class Message, class Request>
  absl::Status DecodeWithinLimits(const Message& message, const Origin& origin,
                                  Request& request) const;
  template <class OpJob>
  void Accept(std::string_view op, absl::StatusOr<std::unique_ptr<OpJob>> job, bool wants_timing,
              const Origin& origin, Time deadline);
  void QueueWrite();
  // Says whether the call has finished. If not, OnFinished will follow.
  bool StopWatching() { return progress_.exchange(Progress::kUnwatched) == Progress::kFinished; }
  absl::Status outcome() const { return job_ == nullptr ? refusal_ : job_->status; }
  // `timing_message` gives the message to fill in, if the caller asked for that.
  absl::Status Conclude(const absl::Status& status,
                        absl::FunctionRef<v1::Timing*()> timing_message);

  const Services& services_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<Progress> progress_ = Progress::kUnwatched;
  std::unique_ptr<Job> job_;  // Null while the engine has it, and if there is none.
  absl::Status refusal_;
  std::string_view op_;
  Time arrived_;
  bool wants_timing_ = false;
  std::optional<size_t> queued_write_bytes_;  // Set from QueueWrite until Submit.

  uint64_t id_ = 0;
  v1::CallRequest::KindCase kind_ = v1::CallRequest::KIND_NOT_SET;
  uint32_t ping_reply_bytes_ = 0;
  std::unique_ptr<v1::CallResponse> answer_;  // If Admit has carried the call out.
};

absl::Status AnswerPing(uint32_t reply_bytes, v1::PingResponse& response);

void EncodeError(const absl::Status& status, v1::Error& error);

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_PENDING_CALL_H_
