#include "server/base/listen_errors.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {
namespace {

constexpr std::string_view kTakenAdvice =
    "something else listens there; stop it, or give another address";

absl::Status CannotListen(std::string_view address, std::string_view why) {
  return absl::UnavailableError(absl::StrCat("cannot listen on ", address, ": ", why));
}

// The errno, or 0.
int TryToBind(const addrinfo& address) {
  const FileDescriptor probe(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!probe.valid()) return errno;
  const int on = 1;
  setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return bind(probe.get(), address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
}

std::string WhyNotBound(const HostPort& address) {
  constexpr std::string_view kForeign =
      "the host is not this machine; give 127.0.0.1, or 0.0.0.0 for all of its addresses";
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  const std::string port = absl::StrCat(address.port);
  addrinfo* found = nullptr;
  if (getaddrinfo(address.BareHost().c_str(), port.c_str(), &hints, &found) != 0) {
    return std::string(kForeign);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  int error = 0;
  // A name such as localhost may also stand for an address that this machine lacks.
  for (; found != nullptr; found = found->ai_next) {
    error = TryToBind(*found);
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  switch (error) {
    case 0:
      return "it was in use a moment ago; give it only once, or try again";
    case EADDRINUSE:
      return std::string(kTakenAdvice);
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
      return std::string(kForeign);
    case EACCES:
      return "this user may not take that port; give one from 1024 up";
    default:
      return std::generic_category().message(error);
  }
}

}  // namespace

absl::Status CannotListenError(const HostPort& address) {
  return CannotListen(address.ToString(), WhyNotBound(address));
}

absl::Status CheckSocketPath(const std::string& path) {
  if (SomeoneListensAt(path)) return CannotListen(path, kTakenAdvice);
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) {
      return CannotListen(path, S_ISDIR(file.st_mode)
                                    ? "it is a folder; name a socket in it, which the server makes"
                                    : "a file is in the way; remove it, or give another path");
    }
    // Then nothing tells a live socket from one that was left behind.
    if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES) {
      return CannotListen(path,
                          "a socket that is closed to this user is in the way; remove it if its "
                          "server has gone, or give another path");
    }
  }
  const std::filesystem::path folder = std::filesystem::path(path).replace_filename(".");
  if (faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0) return absl::OkStatus();
  const std::string reason = std::generic_category().message(errno);
  return CannotListen(path, absl::StrCat("its folder must exist, and user ", geteuid(),
                                         " must be able to write to it (", reason, ")"));
}

}  // namespace sidewarp::server
