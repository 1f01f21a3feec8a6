// SOCK_SEQPACKET unix sockets that can pass a file descriptor.
#ifndef SIDEWARP_UNIX_SOCKET_H_
#define SIDEWARP_UNIX_SOCKET_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace sidewarp {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// The path in a gRPC address "unix:PATH" or "unix://PATH". Nothing for any other address.
std::optional<std::string> UnixPathOf(std::string_view address);

// Neither socket ever blocks: poll it. A listener's path must not exist yet.
absl::StatusOr<FileDescriptor> ListenForPackets(const std::string& path);
absl::StatusOr<FileDescriptor> ConnectForPackets(const std::string& path);

// Whether some process accepts connections, of whatever type, at `path`.
bool SomeoneListensAt(const std::string& path);

struct Packet {
  std::string bytes;  // Cut off after 4 KiB.
  FileDescriptor passed;
};

absl::Status SendPacket(int socket, std::string_view bytes, int fd_to_pass = -1);
// UNAVAILABLE if the peer has gone or no packet is waiting.
absl::StatusOr<Packet> ReceivePacket(int socket);

// Wakes the peer if its flag says that it sleeps.
void WakeIfSleeping(std::atomic<uint32_t>& peer_sleeps, int socket);
// Reads waiting wake-ups. False if the peer has gone.
bool ReadWakeUps(int socket);

}  // namespace sidewarp

#endif  // SIDEWARP_UNIX_SOCKET_H_
