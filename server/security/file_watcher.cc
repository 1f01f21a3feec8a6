#include "server/security/file_watcher.h"

#include <pthread.h>

#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "sidewarp/input_file.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

absl::StatusOr<std::vector<std::string>> ReadSmallFiles(const std::vector<std::string>& paths) {
  constexpr size_t kMaxBytes = size_t{4} << 20;
  std::vector<std::string> contents;
  for (const std::string& path : paths) {
    SW_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
    if (file.size() > kMaxBytes) return file.Error("is larger than 4 MiB");
    SW_ASSIGN_OR_RETURN(contents.emplace_back(), file.ReadUpTo(0, file.size()));
  }
  return contents;
}

FileWatcher::FileWatcher(std::vector<std::string> paths, Apply apply)
    : paths_(std::move(paths)), apply_(std::move(apply)) {}

absl::StatusOr<std::unique_ptr<FileWatcher>> FileWatcher::Start(std::vector<std::string> paths,
                                                                Duration interval, Apply apply) {
  SW_ASSIGN_OR_RETURN(std::vector<std::string> contents, ReadSmallFiles(paths));
  SW_RETURN_IF_ERROR(apply(contents));
  std::unique_ptr<FileWatcher> watcher(new FileWatcher(std::move(paths), std::move(apply)));
  if (interval > Duration::zero()) {
    watcher->thread_ =
        std::thread(&FileWatcher::Run, watcher.get(), interval, Contents(std::move(contents)));
  }
  return watcher;
}

FileWatcher::~FileWatcher() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

bool FileWatcher::Sleep(Duration interval) {
  const Time until = Clock::now() + interval;
  MutexLock lock(mutex_);
  while (!stopping_) {
    if (!lock.WaitUntil(wake_, until)) return true;
  }
  return false;
}

void FileWatcher::Run(Duration interval, Contents handled) {
  pthread_setname_np(pthread_self(), "sw-reload");
  const std::string names = absl::StrJoin(paths_, ", ");
  Contents previous = handled;
  while (Sleep(interval)) {
    const Contents current = ReadSmallFiles(paths_);
    // Two readings must agree, since the first half of a file may be valid in itself.
    const bool settled = std::exchange(previous, current) == current;
    if (!settled || current == handled) continue;
    handled = current;
    if (const absl::Status status = current.ok() ? apply_(*current) : current.status();
        status.ok()) {
      LOG(INFO) << "reloaded " << names;
    } else {
      LOG(ERROR) << "cannot reload, so what was read before stays in use: " << status.message();
    }
  }
}

}  // namespace sidewarp::server
