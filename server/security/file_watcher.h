// Reads some small files again whenever they change.
#ifndef SIDEWARP_SERVER_SECURITY_FILE_WATCHER_H_
#define SIDEWARP_SERVER_SECURITY_FILE_WATCHER_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/clock.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {

// The whole of each file.
absl::StatusOr<std::vector<std::string>> ReadSmallFiles(const std::vector<std::string>& paths);

// It compares contents, so it makes no difference whether a file was rewritten, renamed or reached
// through a new symbolic link.
class FileWatcher {
 public:
  // Gets the contents in the order of the paths. If it fails, it must have changed nothing.
  using Apply = std::function<absl::Status(const std::vector<std::string>&)>;

  // Applies the files once before it returns. Later failures are logged. An `interval` of 0 never
  // looks again.
  static absl::StatusOr<std::unique_ptr<FileWatcher>> Start(std::vector<std::string> paths,
                                                            Duration interval, Apply apply);
  ~FileWatcher();

 private:
  using Contents = absl::StatusOr<std::vector<std::string>>;

  FileWatcher(std::vector<std::string> paths, Apply apply);

  void Run(Duration interval, Contents handled);
  // False once it is to stop.
  bool Sleep(Duration interval);

  const std::vector<std::string> paths_;
  const Apply apply_;
  Mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SECURITY_FILE_WATCHER_H_
