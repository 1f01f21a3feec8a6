// What the `sidewarp` command does once its arguments are parsed.
#ifndef SIDEWARP_CLIENT_CLI_COMMANDS_H_
#define SIDEWARP_CLIENT_CLI_COMMANDS_H_

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sidewarp/client.h"

namespace sidewarp::cli {

struct ServerFlags {
  std::string address = "127.0.0.1:7410";  // Or a list, with commas.
  Transport transport = Transport::kAuto;
  std::optional<double> timeout_seconds;
  // Each goes before its variable in the environment.
  std::string token_file;
  bool use_tls = false;
  Tls tls;
};

std::chrono::nanoseconds Seconds(double seconds);
absl::StatusOr<Client> Connect(const ServerFlags& server);
// The same by another transport.
absl::StatusOr<Client> Connect(ServerFlags server, Transport transport);
CallOptions CallOptionsOf(const ServerFlags& server);
// Fails if the status of a list leaves servers out.
absl::Status CheckAllAnswered(const ServerStatus& status);
// `hint` goes on a line of its own.
absl::Status WithHint(const absl::Status& status, std::string_view hint);
// Says how to find a model, if that is what failed.
absl::Status WithModelHint(const absl::Status& status);

// A string that stands for a tensor names a .npy file, or lists numbers. It is empty if not given.
struct LookupFlags {
  LookupRequest request;
  std::string ids;
  std::string lengths;
  std::string offsets;
  std::string weights;
  std::string out;
};

struct AttentionFlags {
  AttentionRequest request;
  std::string q;
  std::string k;
  std::string v;
  std::string mask;
  std::string alibi_slopes;
  std::string sinks;
  std::string cu_seqlens_q;
  std::string cu_seqlens_k;
  std::optional<DType> dtype;
  std::string out;
  std::string lse;
};

absl::Status ShowStatus(const ServerFlags& server);
absl::Status Lookup(const ServerFlags& server, const LookupFlags& flags);
absl::Status Attention(const ServerFlags& server, const AttentionFlags& flags);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_COMMANDS_H_
