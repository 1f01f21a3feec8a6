#include "client/cpp/remote/connection.h"

#include <grpc/event_engine/event_engine.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>

#include <condition_variable>
#include <deque>
#include <optional>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/remote/addresses.h"
#include "sidewarp/mutex.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::internal {
namespace {

using grpc_event_engine::experimental::EventEngine;

using grpc::experimental::FileWatcherCertificateProvider;

constexpr size_t kFewMessages = 4;

// Calls that change nothing are tried again on another replica. gRPC cancels those that reach one
// as it stops.
constexpr char kBalancedConfig[] = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{"service": "sidewarp.v1.SidewarpService", "method": "Attention"},
             {"service": "sidewarp.v1.SidewarpService", "method": "Lookup"},
             {"service": "sidewarp.v1.SidewarpService", "method": "Ping"},
             {"service": "sidewarp.v1.SidewarpService", "method": "DescribeModel"},
             {"service": "sidewarp.v1.SidewarpService", "method": "GetStatus"}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.01s", "maxBackoff": "0.2s",
                    "backoffMultiplier": 3, "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}
  }]
})";

EventEngine& Engine() {
  static const absl::NoDestructor engine(grpc_event_engine::experimental::GetDefaultEventEngine());
  return **engine;
}

// Null if there are no files.
std::shared_ptr<FileWatcherCertificateProvider> WatchFiles(const Tls& tls) {
  constexpr unsigned kSecondsBetweenReads = 1;
  if (tls.ca.empty() && tls.cert.empty()) return nullptr;
  return std::make_shared<FileWatcherCertificateProvider>(tls.key, tls.cert, tls.ca,
                                                          kSecondsBetweenReads);
}

bool UsesTls(const std::string& address, const ClientOptions& options) {
  return options.tls && !UnixPathOf(address);
}

std::shared_ptr<grpc::ChannelCredentials> CredentialsOf(const std::string& address,
                                                        const ClientOptions& client) {
  if (!UsesTls(address, client)) return grpc::InsecureChannelCredentials();
  const std::shared_ptr<FileWatcherCertificateProvider> files = WatchFiles(*client.tls);
  grpc::experimental::TlsChannelCredentialsOptions options;
  if (!client.tls->ca.empty()) options.set_root_certificate_provider(files);
  if (!client.tls->cert.empty()) options.set_identity_certificate_provider(files);
  options.set_check_call_host(false);  // The handshake checks the one host that all calls have.
  return grpc::experimental::TlsCredentials(options);
}

grpc::ChannelArguments ArgumentsOf(const std::string& address, const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  // gRPC's own pauses grow to two minutes, long after a restarted server is back.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Ends the calls to a server whose machine has gone without closing its sockets.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A pod that restarts has a new address under its old name.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A proxy from the environment would reach its own loopback interface, not ours.
  if (const std::string host = HostOf(address);
      host.starts_with("127.") || host == "localhost" || host == "::1") {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  if (UsesTls(address, options) && !options.tls->server_name.empty()) {
    const std::string& name = options.tls->server_name;
    arguments.SetSslTargetNameOverride(
        name.find(':') == std::string::npos ? name : absl::StrCat("[", name, "]"));
  }
  if (IsBalancedName(address)) {
    arguments.SetServiceConfigJSON(kBalancedConfig);
    arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, 8 << 20);
  }
  return arguments;
}

// What every RPC has.
class Rpc {
 public:
  Rpc(const RpcSpec& spec, std::string address, const std::string& token,
      Connection::OnDone on_done)
      : path_(absl::StrCat("/sidewarp.v1.SidewarpService/", spec.method)),
        address_(std::move(address)),
        stop_(spec.stop),
        on_done_(std::move(on_done)) {
    if (!token.empty()) context_.AddMetadata("authorization", absl::StrCat("Bearer ", token));
    if (spec.deadline != kNever) {
      context_.set_deadline(std::chrono::system_clock::now() + TimeLeft(spec.deadline));
    }
    if (spec.stop.stop_possible()) on_stop_.emplace(spec.stop, Canceller{&context_});
  }

  grpc::ClientContext* context() { return &context_; }
  const std::string& path() const { return path_; }

  void Done(const grpc::Status& status) {
    on_stop_.reset();
    auto code = static_cast<absl::StatusCode>(status.error_code());
    std::string message = status.error_message();
    // gRPC cancels the calls that reach a server as it stops.
    if (code == absl::StatusCode::kCancelled && !stop_.stop_requested()) {
      code = absl::StatusCode::kUnavailable;
      message = absl::StrCat("the server dropped the call: ", message);
    }
    if (code == absl::StatusCode::kUnavailable) message = absl::StrCat(address_, ": ", message);
    std::exchange(on_done_, nullptr)({code, message});
  }

 private:
  struct Canceller {
    grpc::ClientContext* context;
    void operator()() const { context->TryCancel(); }
  };

  const std::string path_;
  const std::string address_;
  const std::stop_token stop_;
  Connection::OnDone on_done_;
  grpc::ClientContext context_;
  std::optional<std::stop_callback<Canceller>> on_stop_;
};

// On the wire, every kind of streaming RPC is a bidirectional one.
class StreamingRpc final : public Rpc,
                           public RpcWriter,
                           public grpc::ClientBidiReactor<Message, Message> {
 public:
  using Rpc::Rpc;

  // Keeps itself alive until it is done.
  void Start(std::shared_ptr<StreamingRpc> self, Message& reply,
             absl::AnyInvocable<void()> on_reply) {
    self_ = std::move(self);
    reply_ = &reply;
    on_reply_ = std::move(on_reply);
    AddHold();  // Writes start on other threads, so gRPC must not end the RPC under them.
    StartRead(reply_);
    StartCall();
  }

  void Write(std::shared_ptr<const Message> message) override {
    {
      const MutexLock lock(mutex_);
      if (ended_) return;
      queue_.push_back(std::move(message));
      if (std::exchange(writing_, true)) return;
    }
    WriteNext();
  }

  void Close() override { Write(nullptr); }

  bool WaitForRoom() override {
    MutexLock lock(mutex_);
    while (!ended_ && queue_.size() >= kFewMessages) lock.Wait(shortened_);
    return !ended_;
  }

 private:
  void WriteNext() {
    written_.reset();
    bool ended = false;
    {
      const MutexLock lock(mutex_);
      ended = ended_;
      if (ended || queue_.empty()) {
        writing_ = false;
        if (!ended) return;
      } else {
        written_ = std::move(queue_.front());
        queue_.pop_front();
        shortened_.notify_all();
      }
    }
    if (ended) {
      RemoveHold();
    } else if (written_ != nullptr) {
      StartWrite(written_.get());
    } else {
      StartWritesDone();
    }
  }

  // After a failed write `writing_` stays set until the reads end too, which they soon do.
  void OnWriteDone(bool ok) override {
    if (ok) return WriteNext();
    {
      const MutexLock lock(mutex_);
      write_failed_ = true;
      if (!ended_) return;
    }
    RemoveHold();
  }
  void OnWritesDoneDone(bool ok) override { OnWriteDone(ok); }

  void OnReadDone(bool ok) override {
    if (ok) {
      on_reply_();
      return StartRead(reply_);
    }
    {
      const MutexLock lock(mutex_);
      ended_ = true;
      shortened_.notify_all();
      if (writing_ && !write_failed_) return;
    }
    RemoveHold();
  }

  void OnDone(const grpc::Status& status) override {
    const std::shared_ptr<StreamingRpc> self = std::move(self_);
    {
      const MutexLock lock(mutex_);
      queue_.clear();
    }
    written_.reset();
    on_reply_ = nullptr;
    Done(status);
  }

  std::shared_ptr<StreamingRpc> self_;
  Message* reply_ = nullptr;
  absl::AnyInvocable<void()> on_reply_;
  std::shared_ptr<const Message> written_;  // Belongs to whoever set `writing_`.

  Mutex mutex_;
  std::condition_variable shortened_;
  std::deque<std::shared_ptr<const Message>> queue_ ABSL_GUARDED_BY(mutex_);  // Null closes.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool write_failed_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

struct Connection::Target {
  std::string address;
  std::string token;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  grpc::ChannelArguments arguments;
};

struct Connection::Channel {
  grpc::TemplatedGenericStub<Message, Message> stub;
};

Connection::Connection(const std::string& address, const ClientOptions& options)
    : Connection(std::make_shared<const Target>(address, options.token.value_or(""),
                                                CredentialsOf(address, options),
                                                ArgumentsOf(address, options))) {}

Connection::Connection(std::shared_ptr<const Target> target)
    : target_(std::move(target)),
      channel_(new Channel{decltype(Channel::stub)(grpc::CreateCustomChannel(
          target_->address, target_->credentials, target_->arguments))}) {}

Connection::~Connection() = default;

std::unique_ptr<Connection> Connection::NewTwin() const {
  return std::unique_ptr<Connection>(new Connection(target_));
}

void Connection::Unary(const RpcSpec& spec, const Message& request, Message& reply,
                       OnDone on_done) const {
  const auto rpc =
      std::make_shared<Rpc>(spec, target_->address, target_->token, std::move(on_done));
  channel_->stub.UnaryCall(rpc->context(), rpc->path(), {}, &request, &reply,
                           [rpc](const grpc::Status& status) { rpc->Done(status); });
}

std::shared_ptr<RpcWriter> Connection::Stream(const RpcSpec& spec, Message& reply,
                                              absl::AnyInvocable<void()> on_reply,
                                              OnDone on_done) const {
  const auto rpc =
      std::make_shared<StreamingRpc>(spec, target_->address, target_->token, std::move(on_done));
  channel_->stub.PrepareBidiStreamingCall(rpc->context(), rpc->path(), {}, rpc.get());
  rpc->Start(rpc, reply, std::move(on_reply));
  return rpc;
}

absl::Status CheckTlsContents(const Tls& tls) {
  const grpc::internal::GrpcLibrary started;
  const std::shared_ptr<FileWatcherCertificateProvider> files = WatchFiles(tls);
  absl::Status status = files == nullptr ? absl::OkStatus() : files->ValidateCredentials();
  if (status.ok()) return status;
  return absl::InvalidArgumentError(absl::StrCat("the TLS files (ca '", tls.ca, "', cert '",
                                                 tls.cert, "', key '", tls.key,
                                                 "') cannot be used: ", status.message()));
}

void RunSoon(absl::AnyInvocable<void()> task) { Engine().Run(std::move(task)); }

Timer::Timer(Deadline deadline, absl::AnyInvocable<void()> task) {
  const EventEngine::TaskHandle handle = Engine().RunAfter(TimeLeft(deadline), std::move(task));
  handle_ = {handle.keys[0], handle.keys[1]};
}

Timer::~Timer() { Engine().Cancel({{handle_[0], handle_[1]}}); }

}  // namespace sidewarp::internal
