#include "tests/fuzz/request_fuzzer.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <random>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "server/transport/admin.h"
#include "server/transport/pending_call.h"
#include "tests/fuzz/message_mutator.h"
#include "tests/fuzz/request_seeds.h"
#include "tests/support/test_services.h"

namespace sidewarp::testing {
namespace {

using absl::StatusCode;

// Any other code would blame the server, or make a client try again for ever.
void CheckBlamesTheCaller(StatusCode code, std::string_view message) {
  constexpr std::array kCodes = {StatusCode::kInvalidArgument,    StatusCode::kNotFound,
                                 StatusCode::kResourceExhausted,  StatusCode::kOutOfRange,
                                 StatusCode::kFailedPrecondition, StatusCode::kDeadlineExceeded};
  if (code == StatusCode::kOk) return;
  CHECK(std::ranges::count(kCodes, code) == 1) << code << ": " << message;
  CHECK(!message.empty() && message.size() < 2000) << message;
}

class BlockingCall final : public server::PendingCall {
 public:
  using PendingCall::PendingCall;

  void SubmitAndWait() {
    const std::future<void> finished = finished_.get_future();
    if (!SubmitAndStay()) finished.wait();
  }

 private:
  // Moved out, since the waiter may drop this object before set_value has returned.
  void OnFinished() override { std::promise(std::move(finished_)).set_value(); }

  std::promise<void> finished_;
};

// One input's use of the server, which it leaves as it found it.
class Trial {
 public:
  explicit Trial(TestServices& server) : server_(server), services_(server.get()) {
    for (std::string& id : cache_ids_) id = Call(SeedCache()).create_kv_cache().cache().id();
    CHECK(Call(SeedPrompt()).has_attend_kv_cache());
  }

  ~Trial() {
    std::vector<std::string> names;
    for (const auto& versions : services_.models.List()) names.push_back(versions.serving->name);
    for (const std::string& name : names) CHECK_OK(services_.models.Remove(name));
    server_.AdvanceLeases(std::chrono::hours(25));
    CHECK_EQ(services_.kept_ids.bytes(), 0U);
    CHECK_EQ(server_.kv_usage().used_pages, 0U);
    CHECK_EQ(server_.call_bytes_in_use(), 0U);
    CHECK_EQ(services_.pool.members()[0].table_budget->used(), 0U);
    CHECK_EQ(services_.models.host_budget().used(), 0U);
    CHECK_OK(server_.executor().failure());
  }

  StatusCode Load(const v1::PutTablesRequest& request) {
    bool sent = false;
    const auto read = [&](v1::PutTablesRequest& message) {
      message = request;
      return !std::exchange(sent, true);
    };
    v1::PutTablesResponse response;
    const absl::Status status = server::PutTables(services_, read, [] { return false; }, response);
    CheckBlamesTheCaller(status.code(), status.message());
    return status.code();
  }

  v1::CallResponse Call(v1::CallRequest request) {
    NameCaches(request);
    BlockingCall call(services_);
    call.Admit(request, {.buffers = services_.buffers});
    call.SubmitAndWait();
    v1::CallResponse written, read;
    call.Reply(written);
    CHECK(read.ParseFromString(written.SerializeAsString())) << "an error's text is not UTF-8";
    CheckBlamesTheCaller(static_cast<StatusCode>(read.error().code()), read.error().message());
    return read;
  }

  // The sanitizers see an arena as one block. A kernel that reads beside its tensors, or leaves
  // some of its result unwritten, shows here as a result that follows the stale bytes.
  void CheckIgnoresStaleMemory(const v1::CallRequest& request, const v1::CallResponse& first) {
    if (!first.has_attention() && !first.has_lookup()) return;
    Scribble(services_.pool.host_arena());
    Scribble(*services_.pool.members()[0].call_arena);
    const v1::CallResponse second = Call(request);
    if (static_cast<StatusCode>(second.error().code()) == StatusCode::kDeadlineExceeded) return;
    CHECK(first.attention().out().data() == second.attention().out().data());
    CHECK(first.attention().lse().data() == second.attention().lse().data());
    CHECK(first.lookup().out().data() == second.lookup().out().data());
  }

 private:
  // Asking for all of it first makes it join its spare blocks, so that the next call gets these.
  static void Scribble(server::Arena& arena) {
    constexpr size_t kBytes = size_t{64} << 10;
    arena.Take(arena.limit()).IgnoreError();
    const server::Arena::Block block = arena.Take(kBytes).value();
    std::fill_n(block.data(), kBytes, std::byte{0x7b});
  }

  void NameCaches(google::protobuf::Message& message) const {
    const google::protobuf::Reflection& r = *message.GetReflection();
    const auto real = [this](const std::string& text) {
      const auto name = std::ranges::find(kCacheNames, text);
      return name == kCacheNames.end() ? text : cache_ids_[name - kCacheNames.begin()];
    };
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    r.ListFields(message, &fields);
    for (const auto* field : fields) {
      const bool is_bytes = field->type() == google::protobuf::FieldDescriptor::TYPE_BYTES;
      const bool is_message = field->message_type() != nullptr;
      if (!field->is_repeated()) {
        if (is_bytes) r.SetString(&message, field, real(r.GetString(message, field)));
        if (is_message) NameCaches(*r.MutableMessage(&message, field));
        continue;
      }
      for (int i = 0; i < r.FieldSize(message, field); ++i) {
        if (is_bytes) {
          r.SetRepeatedString(&message, field, i, real(r.GetRepeatedString(message, field, i)));
        }
        if (is_message) NameCaches(*r.MutableRepeatedMessage(&message, field, i));
      }
    }
  }

  TestServices& server_;
  const server::Services& services_;
  std::array<std::string, kCacheNames.size()> cache_ids_;
};

bool UsesModel(const v1::CallRequest& request) {
  return request.has_lookup() || request.has_upsert() || request.has_update();
}

// A model that loads must also serve, or refuse, every call.
StatusCode RunLoad(Trial& trial, const v1::PutTablesRequest& request) {
  const StatusCode code = trial.Load(request);
  if (code != StatusCode::kOk) return code;
  for (const v1::CallRequest& call : SeedCalls()) {
    if (UsesModel(call)) trial.Call(call);
  }
  return code;
}

StatusCode RunCall(Trial& trial, const v1::CallRequest& request) {
  if (UsesModel(request)) CHECK_EQ(trial.Load(SeedModel()), StatusCode::kOk);
  const v1::CallResponse response = trial.Call(request);
  trial.CheckIgnoresStaleMemory(request, response);
  return static_cast<StatusCode>(response.error().code());
}

}  // namespace

std::vector<std::string> SeedInputs() {
  std::vector<std::string> inputs = {kLoadInput + SeedModel().SerializeAsString()};
  for (const auto& call : SeedCalls()) inputs.push_back(kCallInput + call.SerializeAsString());
  return inputs;
}

std::string MutateInput(std::string_view input, unsigned seed) {
  std::mt19937 random(seed);
  v1::PutTablesRequest load;
  v1::CallRequest call;
  google::protobuf::Message* message = &call;
  if (input.starts_with(kLoadInput)) message = &load;
  if (input.size() < 2 || !message->ParseFromString(input.substr(1))) {
    const std::vector<std::string> seeds = SeedInputs();
    return seeds[random() % seeds.size()];
  }
  MutateMessage(*message, kSeedWords, random);
  return input.front() + message->SerializeAsString();
}

StatusCode RunInput(std::string_view input) {
  static absl::NoDestructor<TestServices> server;
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // protobuf logs each bad string.
  if (input.empty()) return StatusCode::kInvalidArgument;
  Trial trial(*server);
  if (input.front() == kLoadInput) {
    v1::PutTablesRequest load;
    return load.ParseFromString(input.substr(1)) ? RunLoad(trial, load)
                                                 : StatusCode::kInvalidArgument;
  }
  v1::CallRequest call;
  return call.ParseFromString(input.substr(1)) ? RunCall(trial, call)
                                               : StatusCode::kInvalidArgument;
}

}  // namespace sidewarp::testing
