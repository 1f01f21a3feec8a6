#include "client/cli/screen.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sidewarp::cli {
namespace {

constexpr std::string_view kToOwnScreenWithoutCursor = "\x1b[?1049h\x1b[?25l";
constexpr std::string_view kToUsualScreen = "\x1b[?25h\x1b[?1049l";
constexpr std::string_view kToTopLeft = "\x1b[H";
constexpr std::string_view kWipeLine = "\x1b[K";
constexpr std::string_view kInverse = "\x1b[7m";
constexpr std::string_view kNormal = "\x1b[m";

constexpr std::array kScreenSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};

// Any thread may get a signal, gRPC's too, so the handler only passes it on.
std::atomic<int> signal_inlet = -1;

void PassOnSignal(int number) {
  const int usual_errno = errno;
  const auto byte = static_cast<unsigned char>(number);
  [[maybe_unused]] const ssize_t written = write(signal_inlet, &byte, 1);
  errno = usual_errno;
}

void SetHandler(int number, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(number, &action, nullptr);
}

void ToTerminal(std::string_view text) {
  // Nothing can be done about a terminal that has gone.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stdout));
  static_cast<void>(std::fflush(stdout));
}

winsize TerminalSize() {
  winsize size = {};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0) {
    return size;
  }
  return {.ws_row = 24, .ws_col = 80};
}

}  // namespace

bool Screen::IsAvailable() {
  const char* type = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (type == nullptr || std::string_view(type) != "dumb");
}

absl::StatusOr<std::unique_ptr<Screen>> Screen::Open(std::stop_source quit) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make a pipe for signals");
  }
  signal_inlet = ends[1];
  return std::unique_ptr<Screen>(new Screen(std::move(quit), ends[0]));
}

Screen::Screen(std::stop_source quit, int signals) : quit_(std::move(quit)), signals_(signals) {
  for (const int number : kScreenSignals) SetHandler(number, PassOnSignal);
  const MutexLock lock(mutex_);
  Enter();
  listener_ = std::thread([this] { Listen(); });
}

Screen::~Screen() {
  PassOnSignal(SIGTERM);  // Ends the listener.
  listener_.join();
  const MutexLock lock(mutex_);
  Leave();
  for (const int number : kScreenSignals) SetHandler(number, SIG_DFL);
  close(signal_inlet.exchange(-1));
  close(signals_);
}

void Screen::Show(Page page) {
  const MutexLock lock(mutex_);
  page_ = std::move(page);
  Draw();
}

void Screen::Listen() {
  std::array<pollfd, 2> sources = {
      {{.fd = signals_, .events = POLLIN},
       {.fd = isatty(STDIN_FILENO) == 1 ? STDIN_FILENO : -1, .events = POLLIN}}};
  auto& [signals, keys] = sources;
  while (!quit_.stop_requested()) {
    if (poll(sources.data(), sources.size(), -1) <= 0) continue;
    unsigned char byte = 0;
    if (keys.revents != 0 && (read(keys.fd, &byte, 1) != 1 || byte == 'q')) break;
    if (signals.revents == 0 || read(signals.fd, &byte, 1) != 1) continue;
    if (byte != SIGTSTP && byte != SIGWINCH) break;
    const MutexLock lock(mutex_);
    if (byte == SIGTSTP) {
      Leave();
      SetHandler(SIGTSTP, SIG_DFL);
      static_cast<void>(std::raise(SIGTSTP));  // Returns when the shell resumes the process.
      SetHandler(SIGTSTP, PassOnSignal);
      Enter();
    }
    Draw();
  }
  quit_.request_stop();
}

void Screen::Enter() {
  usual_input_.reset();
  if (termios input = {}; tcgetattr(STDIN_FILENO, &input) == 0) {
    usual_input_ = input;
    input.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    input.c_cc[VMIN] = 1;
    input.c_cc[VTIME] = 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &input);
  }
  ToTerminal(kToOwnScreenWithoutCursor);
}

void Screen::Leave() {
  if (usual_input_) tcsetattr(STDIN_FILENO, TCSANOW, &*usual_input_);
  ToTerminal(kToUsualScreen);
}

void Screen::Draw() {
  if (!page_) return;
  const winsize size = TerminalSize();
  std::vector<PageLine> lines = page_(size.ws_col);
  if (lines.size() > size.ws_row && size.ws_row > 1) {
    lines[size.ws_row - 1] = {absl::StrCat("(", lines.size() - size.ws_row + 1, " more lines)")};
  }
  lines.resize(size.ws_row);
  std::string text(kToTopLeft);
  for (PageLine& line : lines) {
    if (line.highlighted || line.text.size() > size.ws_col) line.text.resize(size.ws_col, ' ');
    // A wipe after a full line would take its last character, and a last newline would scroll.
    absl::StrAppend(&text, line.highlighted ? kInverse : "", line.text, kNormal,
                    line.text.size() < size.ws_col ? kWipeLine : "",
                    &line == &lines.back() ? "" : "\r\n");
  }
  ToTerminal(text);
}

}  // namespace sidewarp::cli
