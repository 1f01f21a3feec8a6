// A page that fills the terminal.
#ifndef SIDEWARP_CLIENT_CLI_SCREEN_H_
#define SIDEWARP_CLIENT_CLI_SCREEN_H_

#include <termios.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "sidewarp/mutex.h"

namespace sidewarp::cli {

struct PageLine {
  std::string text;  // Printable ASCII, so that a byte is a column.
  bool highlighted = false;
};

using Page = std::function<std::vector<PageLine>(size_t width)>;

// Takes over the terminal of standard output, and leaves it as it was: at its end, and while the
// process is suspended. A thread of its own answers keys and signals, whatever its owner waits for.
// There may be one at a time.
class Screen {
 public:
  static bool IsAvailable();
  // `quit` is stopped by the key q, and by signals that ask the process to end.
  static absl::StatusOr<std::unique_ptr<Screen>> Open(std::stop_source quit);
  ~Screen();

  // The page is drawn now, and again when the terminal's size changes.
  void Show(Page page);

 private:
  Screen(std::stop_source quit, int signals);

  void Listen();
  void Enter() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Leave() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Draw() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::stop_source quit_;
  const int signals_;  // A pipe with a byte for each signal.
  Mutex mutex_;
  Page page_ ABSL_GUARDED_BY(mutex_);
  std::optional<termios> usual_input_ ABSL_GUARDED_BY(mutex_);
  std::thread listener_;
};

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_SCREEN_H_
