#include "server/transport/pending_call.h"

#include <concepts>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "server/base/errors.h"
#include "server/transport/cache_admin.h"
#include "server/transport/request_counts.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

using attention::AttentionJob;
using embedding::LookupJob;
using embedding::UpdateJob;
using embedding::UpsertJob;
using embedding::WriteJob;

namespace {

// A kind that is not listed is for admins, so a new one is closed until someone decides otherwise.
Role RoleNeededFor(v1::CallRequest::KindCase kind) {
  switch (kind) {
    case v1::CallRequest::kAttention:
    case v1::CallRequest::kLookup:
    case v1::CallRequest::kPing:
    case v1::CallRequest::kCancel:
    case v1::CallRequest::kAttendKvCache:
    case v1::CallRequest::kExportKvCache:
    case v1::CallRequest::kCreateKvCache:
    case v1::CallRequest::kForkKvCache:
    case v1::CallRequest::kTruncateKvCache:
    case v1::CallRequest::kDescribeKvCache:
    case v1::CallRequest::kRenewKvCaches:
    case v1::CallRequest::kCloseKvCache:
    case v1::CallRequest::KIND_NOT_SET:
      return Role::kCompute;
    default:
      return Role::kAdmin;
  }
}

// Waiting writes count only against other writes, so that a stalled disk shuts out no lookup.
template <class OpJob>
int64_t CallsAheadOf(const OpJob& job, const Services& services) {
  if constexpr (std::derived_from<OpJob, WriteJob>) {
    return services.writes.QueueDepth(*job.executor);
  } else {
    return job.executor->queued();
  }
}

absl::Status QueueFullError(const Executor& executor, size_t most) {
  return absl::ResourceExhaustedError(
      absl::StrCat(most, " calls wait for ", executor.name(),
                   ", which is the most (--max-queued-calls); try again shortly"));
}

}  // namespace

ProfilerRange PendingCall::Arrive() {
  arrived_ = Clock::now();
  return ProfilerRange("admit");
}

template <class Message, class Request>
absl::Status PendingCall::DecodeWithinLimits(const Message& message, const Origin& origin,
                                             Request& request) const {
  if (services_.rate != nullptr) SW_RETURN_IF_ERROR(services_.rate->Take(arrived_));
  if constexpr (requires { CheckCounts(message, services_.limits); }) {
    SW_RETURN_IF_ERROR(CheckCounts(message, services_.limits));
  }
  return Decode(message, origin, request);
}

void PendingCall::Admit(const v1::AttentionRequest& request, const Origin& origin, Time deadline) {
  const ProfilerRange range = Arrive();
  attention::Request decoded;
  const absl::Status status = DecodeWithinLimits(request, origin, decoded);
  Accept<AttentionJob>(
      attention::kOp,
      status.ok() ? AttentionJob::Admit(std::move(decoded), services_.pool) : status,
      request.return_timing(), origin, deadline);
}

void PendingCall::Admit(const v1::LookupRequest& request, const Origin& origin, Time deadline) {
  const ProfilerRange range = Arrive();
  embedding::LookupRequest decoded;
  const absl::Status status = DecodeWithinLimits(request, origin, decoded);
  Accept<LookupJob>(
      embedding::kLookupOp,
      status.ok() ? LookupJob::Admit(decoded, services_.models, services_.pool) : status,
      request.return_timing(), origin, deadline);
}

void PendingCall::Admit(const v1::AttendKvCacheRequest& request, const Origin& origin,
                        Time deadline) {
  const ProfilerRange range = Arrive();
  kv::AttendRequest decoded;
  const absl::Status status = DecodeWithinLimits(request, origin, decoded);
  Accept<kv::AttendJob>(
      kv::kAttendOp,
      status.ok() ? kv::AttendJob::Admit(decoded, services_.caches, services_.pool) : status,
      request.attention().return_timing(), origin, deadline);
}

void PendingCall::Admit(const v1::ExportKvCacheRequest& request, const Origin& origin,
                        Time deadline) {
  const ProfilerRange range = Arrive();
  kv::ExportRequest decoded;
  const absl::Status status = DecodeWithinLimits(request, origin, decoded);
  Accept<kv::ExportJob>(
      kv::kExportOp,
      status.ok() ? kv::ExportJob::Admit(decoded, services_.caches, services_.pool) : status,
      /*wants_timing=*/false, origin, deadline);
}

void PendingCall::Admit(const v1::UpsertRequest& request, const Origin& origin, Time deadline) {
  const ProfilerRange range = Arrive();
  embedding::UpsertRequest decoded;
  const absl::Status status = DecodeWithinLimits(request, origin, decoded);
  Accept<UpsertJob>(embedding::kUpsertOp,
                    status.ok() ? UpsertJob::Admit(decoded, services_.models) : status,
                    request.return_timing(), origin, deadline);
  QueueWrite();
}

void PendingCall::Admit(const v1::UpdateRequest& request, const Origin& origin, Time deadline) {
  const ProfilerRange range = Arrive();
  embedding::UpdateRequest decoded;
  const absl::Status status = DecodeWithinLimits(request, origin, decoded);
  Accept<UpdateJob>(
      embedding::kUpdateOp,
      status.ok() ? UpdateJob::Admit(decoded, services_.models, services_.kept_ids) : status,
      request.return_timing(), origin, deadline);
  QueueWrite();
}

void PendingCall::QueueWrite() {
  if (job_ == nullptr) return;
  queued_write_bytes_ = bytes();
  progress_ = Progress::kWatched;
  services_.writes.Submit(std::unique_ptr<WriteJob>(static_cast<WriteJob*>(job_.release())));
}

void PendingCall::Admit(const v1::CallRequest& request, const Origin& origin) {
  id_ = request.id();
  kind_ = request.kind_case();
  cancelled_ = false;
  ping_reply_bytes_ = request.ping().reply_bytes();
  if (origin.grant != nullptr) {
    refusal_ = origin.grant->Check(RoleNeededFor(kind_));
    if (!refusal_.ok()) {
      kind_ = v1::CallRequest::KIND_NOT_SET;
      return;
    }
  }
  const std::chrono::duration<double, std::nano> timeout(request.timeout_nanos());
  const Time deadline =
      request.timeout_nanos() == 0 ? kNever : DeadlineAfter(Clock::now(), timeout);
  switch (kind_) {
    case v1::CallRequest::kAttention:
      return Admit(request.attention(), origin, deadline);
    case v1::CallRequest::kLookup:
      return Admit(request.lookup(), origin, deadline);
    case v1::CallRequest::kAttendKvCache:
      return Admit(request.attend_kv_cache(), origin, deadline);
    case v1::CallRequest::kExportKvCache:
      return Admit(request.export_kv_cache(), origin, deadline);
    case v1::CallRequest::kUpsert:
      return Admit(request.upsert(), origin, deadline);
    case v1::CallRequest::kUpdate:
      return Admit(request.update(), origin, deadline);
    case v1::CallRequest::kPing:
    case v1::CallRequest::kCancel:
      return;
    case v1::CallRequest::KIND_NOT_SET:
      refusal_ = Invalid("the request is not a CallRequest of a kind that this server knows");
      return;
    default:
      answer_ = std::make_unique<v1::CallResponse>();
      refusal_ = Answer(services_, request, *answer_);
  }
}

template <class OpJob>
void PendingCall::Accept(std::string_view op, absl::StatusOr<std::unique_ptr<OpJob>> job,
                         bool wants_timing, const Origin& origin, Time deadline) {
  op_ = op;
  wants_timing_ = wants_timing;
  if (const size_t most = services_.limits.queued_calls;
      job.ok() && std::cmp_greater_equal(CallsAheadOf(**job, services_), most)) {
    job = QueueFullError(*(*job)->executor, most);
  }
  refusal_ = job.status();
  if (!job.ok()) return;
  job_ = *std::move(job);
  job_->deadline = deadline;
  job_->caller = this;
  job_->prompt = origin.lane != nullptr;
  job_->completion = [this](std::unique_ptr<Job> finished) {
    job_ = std::move(finished);
    if (progress_.exchange(Progress::kFinished) != Progress::kWatched) OnFinished();
  };
}

size_t PendingCall::bytes() const {
  if (queued_write_bytes_) return *queued_write_bytes_;
  if (answer_ != nullptr) return answer_->ByteSizeLong();
  if (job_ == nullptr) return ping_reply_bytes_;
  return job_->workspace.input_bytes() + job_->workspace.output_bytes();
}

void PendingCall::Submit() {
  if (std::exchange(queued_write_bytes_, std::nullopt)) {
    if (StopWatching()) OnFinished();
    return;
  }
  if (job_ == nullptr) return OnFinished();
  Executor* executor = job_->executor;
  executor->Submit(std::move(job_));
}

bool PendingCall::SubmitAndStay(absl::FunctionRef<bool()> needed) {
  if (std::exchange(queued_write_bytes_, std::nullopt)) return StopWatching();
  if (job_ == nullptr) return true;
  progress_ = Progress::kWatched;
  Executor* executor = job_->executor;
  executor->SubmitAsGuest(std::move(job_),
                          [&] { return progress_ == Progress::kFinished || needed(); });
  return StopWatching();
}

absl::Status PendingCall::Reply(v1::AttentionResponse& response) {
  const ProfilerRange range("reply");
  const absl::Status status = outcome();
  if (status.ok()) Encode(static_cast<AttentionJob&>(*job_).TakeResult(), response);
  return Conclude(status, [&] { return response.mutable_timing(); });
}

absl::Status PendingCall::Reply(v1::LookupResponse& response) {
  const ProfilerRange range("reply");
  const auto answer = [&]() -> absl::Status {
    SW_RETURN_IF_ERROR(outcome());
    SW_ASSIGN_OR_RETURN(embedding::LookupResult result,
                        static_cast<LookupJob&>(*job_).TakeResult(services_.kept_ids));
    services_.metrics.RecordIds(*job_, result.report);
    Encode(std::move(result), response);
    return absl::OkStatus();
  };
  return Conclude(answer(), [&] { return response.mutable_timing(); });
}

absl::Status PendingCall::Reply(v1::AttendKvCacheResponse& response) {
  const ProfilerRange range("reply");
  const absl::Status status = outcome();
  if (status.ok()) {
    std::optional<attention::Result> result = static_cast<kv::AttendJob&>(*job_).Commit();
    if (result) Encode(*std::move(result), *response.mutable_attention());
  }
  return Conclude(status, [&] { return response.mutable_attention()->mutable_timing(); });
}

absl::Status PendingCall::Reply(v1::ExportKvCacheResponse& response) {
  const ProfilerRange range("reply");
  const absl::Status status = outcome();
  if (status.ok()) Encode(static_cast<kv::ExportJob&>(*job_).TakeResult(), response);
  return Conclude(status, [] { return nullptr; });
}

absl::Status PendingCall::Reply(v1::UpsertResponse& response) {
  const ProfilerRange range("reply");
  const absl::Status status = outcome();
  if (status.ok()) Encode(static_cast<WriteJob&>(*job_).result(), response);
  return Conclude(status, [&] { return response.mutable_timing(); });
}

absl::Status PendingCall::Reply(v1::UpdateResponse& response) {
  const ProfilerRange range("reply");
  const absl::Status status = outcome();
  if (status.ok()) {
    Encode(static_cast<WriteJob&>(*job_).result(), response);
    services_.metrics.RecordIds(*job_,
                                {.unknown_ids = static_cast<uint64_t>(response.unknown_ids())});
  }
  return Conclude(status, [&] { return response.mutable_timing(); });
}

absl::Status PendingCall::Conclude(const absl::Status& status,
                                   absl::FunctionRef<v1::Timing*()> timing_message) {
  const std::unique_ptr<Job> job = std::move(job_);
  const Duration total = Clock::now() - arrived_;
  const std::string_view device =
      job == nullptr ? Metrics::kNoDevice : std::string_view(job->executor->name());
  services_.metrics.RecordCall(op_, device, status.code(), total);
  if (status.ok() && wants_timing_) {
    v1::Timing& timing = *timing_message();
    timing.set_queue_nanos(job->timing.queue.count());
    timing.set_copy_nanos(job->timing.copy.count());
    timing.set_kernel_nanos(job->timing.kernel.count());
    timing.set_total_nanos(total.count());
    timing.set_requests_in_launch(job->timing.requests_in_launch);
    timing.set_device(device);
  }
  return status;
}

void PendingCall::Reply(v1::CallResponse& response) {
  response.set_id(id_);
  absl::Status status;
  switch (kind_) {
    case v1::CallRequest::kAttention:
      status = Reply(*response.mutable_attention());
      break;
    case v1::CallRequest::kLookup:
      status = Reply(*response.mutable_lookup());
      break;
    case v1::CallRequest::kAttendKvCache:
      status = Reply(*response.mutable_attend_kv_cache());
      break;
    case v1::CallRequest::kExportKvCache:
      status = Reply(*response.mutable_export_kv_cache());
      break;
    case v1::CallRequest::kUpsert:
      status = Reply(*response.mutable_upsert());
      break;
    case v1::CallRequest::kUpdate:
      status = Reply(*response.mutable_update());
      break;
    case v1::CallRequest::kPing:
      status = AnswerPing(ping_reply_bytes_, *response.mutable_ping());
      break;
    case v1::CallRequest::kCancel:
      response.mutable_cancel();
      break;
    case v1::CallRequest::KIND_NOT_SET:
      status = refusal_;
      break;
    default:
      response.MergeFrom(*std::exchange(answer_, nullptr));
      status = refusal_;
  }
  if (!status.ok()) EncodeError(status, *response.mutable_error());
}

absl::Status AnswerPing(uint32_t reply_bytes, v1::PingResponse& response) {
  constexpr uint32_t kMaxBytes = uint32_t{1} << 20;
  if (reply_bytes > kMaxBytes) {
    return Invalid("reply_bytes is ", reply_bytes, "; the most is ", kMaxBytes);
  }
  // Shared, since no budget counts the replies that wait for slow readers.
  static const absl::NoDestructor<absl::Cord> kZeros(std::string(kMaxBytes, '\0'));
  response.set_payload(kZeros->Subcord(0, reply_bytes));
  return absl::OkStatus();
}

void EncodeError(const absl::Status& status, v1::Error& error) {
  error.set_code(static_cast<int32_t>(status.code()));
  error.set_message(status.message());
}

}  // namespace sidewarp::server
