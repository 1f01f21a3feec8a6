#include "sidewarp/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {
namespace {

constexpr size_t kMaxPacketBytes = 4096;

// `attach` is bind or connect.
absl::StatusOr<FileDescriptor> OpenSocket(const std::string& path, std::string_view doing,
                                          int (*attach)(int, const sockaddr*, socklen_t),
                                          int* error_number = nullptr) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    return absl::InvalidArgumentError(absl::StrCat("the socket path ", path, " has ", path.size(),
                                                   " bytes; the most is ",
                                                   sizeof address.sun_path - 1));
  }
  path.copy(address.sun_path, path.size());
  FileDescriptor fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid() || attach(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    const int error = errno;
    if (error_number != nullptr) *error_number = error;
    return absl::UnavailableError(absl::StrCat(doing, " ", path, ": ", std::strerror(error)));
  }
  return fd;
}

// A message header with room for one file descriptor.
struct Envelope {
  Envelope(const char* bytes, size_t size) : part{const_cast<char*>(bytes), size} {}

  iovec part;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (fd_ >= 0) close(fd_);
}

std::optional<std::string> UnixPathOf(std::string_view address) {
  if (!absl::ConsumePrefix(&address, "unix:")) return std::nullopt;
  absl::ConsumePrefix(&address, "//");
  return std::string(address);
}

absl::StatusOr<FileDescriptor> ListenForPackets(const std::string& path) {
  SW_ASSIGN_OR_RETURN(FileDescriptor fd, OpenSocket(path, "listening on", bind));
  if (listen(fd.get(), SOMAXCONN) != 0) return absl::ErrnoToStatus(errno, "listening on " + path);
  return fd;
}

absl::StatusOr<FileDescriptor> ConnectForPackets(const std::string& path) {
  return OpenSocket(path, "connecting to", connect);
}

bool SomeoneListensAt(const std::string& path) {
  int error = 0;
  return OpenSocket(path, "probing", connect, &error).ok() || error == EPROTOTYPE ||
         error == EAGAIN;
}

absl::Status SendPacket(int socket, std::string_view bytes, int fd_to_pass) {
  Envelope envelope(bytes.data(), bytes.size());
  if (fd_to_pass >= 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd_to_pass);
    std::memcpy(CMSG_DATA(rights), &fd_to_pass, sizeof fd_to_pass);
  } else {
    envelope.header.msg_controllen = 0;
  }
  if (sendmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
    return absl::UnavailableError(absl::StrCat("sending a packet: ", std::strerror(errno)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Packet> ReceivePacket(int socket) {
  Packet packet = {.bytes = std::string(kMaxPacketBytes, '\0')};
  Envelope envelope(packet.bytes.data(), packet.bytes.size());
  // Without its padding the room holds exactly one descriptor, and the kernel closes any others.
  envelope.header.msg_controllen = CMSG_LEN(sizeof(int));
  const ssize_t size = recvmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) {
    return absl::UnavailableError(absl::StrCat("receiving a packet: ", std::strerror(errno)));
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    packet.passed = FileDescriptor(fd);
  }
  if (size == 0) return absl::UnavailableError("the peer closed the socket");
  packet.bytes.resize(size);
  return packet;
}

void WakeIfSleeping(std::atomic<uint32_t>& peer_sleeps, int socket) {
  if (peer_sleeps.load() == 0 || peer_sleeps.exchange(0) == 0) return;
  // If the socket is full, the peer already has wake-ups to read; if closed, nobody sleeps.
  send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool ReadWakeUps(int socket) {
  // Bounded, so that a peer that floods the socket cannot keep the caller here.
  for (int i = 0; i < 16; ++i) {
    char byte = 0;
    const ssize_t size = recv(socket, &byte, 1, MSG_DONTWAIT);
    if (size <= 0) return size < 0 && (errno == EAGAIN || errno == EINTR);
  }
  return true;
}

}  // namespace sidewarp
