// What the `sidewarp` command does once its arguments are parsed.
#ifndef SIDEWARP_CLIENT_CLI_COMMANDS_H_
#define SIDEWARP_CLIENT_CLI_COMMANDS_H_

#include <chrono>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "sidewarp/client.h"

namespace sidewarp::cli {

struct ServerFlags {
  std::string address = "127.0.0.1:7410";
  Transport transport = Transport::kAuto;
  std::optional<double> timeout_seconds;
};

std::chrono::nanoseconds Seconds(double seconds);
absl::StatusOr<Client> Connect(const ServerFlags& server);
CallOptions CallOptionsOf(const ServerFlags& server);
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
