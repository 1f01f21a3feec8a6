#include "server/security/socket_mode.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {
namespace {

// By descriptor, since a client that shares the folder could swap the socket for a link.
absl::Status SetSocketMode(const std::string& path, mode_t mode) {
  const FileDescriptor file(open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  struct stat info = {};
  if (!file.valid() || fstat(file.get(), &info) != 0) return absl::ErrnoToStatus(errno, path);
  if (!S_ISSOCK(info.st_mode)) return Invalid(path, " is no longer a socket");
  if (chmod(absl::StrCat("/proc/self/fd/", file.get()).c_str(), mode) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "setting the mode of " + path);
}

}  // namespace

absl::Status ListenWithMode(const std::vector<std::string>& paths, mode_t mode,
                            absl::FunctionRef<absl::Status()> listen) {
  // Not ~mode, which could loosen a file that another thread makes meanwhile.
  const mode_t before = umask(S_IRWXG | S_IRWXO);
  const absl::Status listening = listen();
  umask(before);
  SW_RETURN_IF_ERROR(listening);
  for (const std::string& path : paths) SW_RETURN_IF_ERROR(SetSocketMode(path, mode));
  return absl::OkStatus();
}

}  // namespace sidewarp::server
