#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <memory>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/time/time.h"
#include "server/config.h"
#include "server/exit_timer.h"
#include "server/self_test.h"
#include "server/server.h"
#include "server/start_interrupter.h"
#include "sidewarp/status_macros.h"

namespace {

using sidewarp::server::Clock;
using sidewarp::server::Config;
using sidewarp::server::Duration;
using sidewarp::server::Server;
using sidewarp::server::Time;

// From the end of the drain's time until the process ends, whatever is left.
constexpr Duration kExitGrace = std::chrono::seconds(4);
// With no device left, a drain has only errors to send.
constexpr Duration kDrainOfErrors = std::chrono::seconds(1);

// Every client takes a descriptor or two, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// gRPC allocates and frees a buffer for every read. Left alone, malloc hands those pages back to
// the system each time, and faulting them in again costs more than the transfer.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_TOP_PAD, 64 << 20);
}

// Called before any thread starts, so that all inherit the mask and only sigwait gets them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void AwaitSignalUntil(const sigset_t& signals, Time end) {
  for (Time now = Clock::now(); now < end; now = Clock::now()) {
    const timespec left = absl::ToTimespec(absl::FromChrono(end - now));
    if (sigtimedwait(&signals, nullptr, &left) > 0) return;
  }
}

absl::StatusOr<std::unique_ptr<Server>> Start(const Config& config, const sigset_t& stop_signals) {
  std::unique_ptr<Server> server;
  {
    const sidewarp::server::StartInterrupter interrupter(stop_signals);
    SW_ASSIGN_OR_RETURN(server, Server::Open(config, [] { kill(getpid(), SIGTERM); }));
  }
  SW_RETURN_IF_ERROR(server->Listen());
  return server;
}

// Returns the exit code.
int Stop(std::unique_ptr<Server> server, const Config& config, const sigset_t& stop_signals) {
  server->TurnUnready();
  if (server->AnyDeviceWorks()) AwaitSignalUntil(stop_signals, Clock::now() + config.drain_delay);
  LOG(INFO) << "draining";
  const Time deadline =
      Clock::now() + (server->AnyDeviceWorks() ? config.drain_timeout
                                               : std::min(config.drain_timeout, kDrainOfErrors));
  sidewarp::server::ExitTimer timer(deadline + kExitGrace);
  server->Drain(deadline);
  const int code = server->AnyDeviceWorks() ? 0 : 1;
  timer.set_code(code);
  server.reset();
  return code;
}

}  // namespace

int main(int argc, char** argv) {
  const std::variant<Config, int> config = sidewarp::server::ReadConfig(argc, argv);
  if (const int* exit_code = std::get_if<int>(&config)) return *exit_code;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  if (const Config& flags = *std::get_if<Config>(&config); flags.self_test) {
    return sidewarp::server::RunSelfTest(flags.devices);
  }
  RaiseDescriptorLimit();
  KeepFreedMemory();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then an error, as a full disk is.
  const sigset_t stop_signals = BlockStopSignals();

  auto server = Start(*std::get_if<Config>(&config), stop_signals);
  if (!server.ok()) {
    std::cerr << "sidewarp-server: " << server.status().message() << '\n';
    return 1;
  }
  std::cout << "sidewarp-server ready: " << (*server)->Addresses() << '\n' << std::flush;

  int signal = 0;
  sigwait(&stop_signals, &signal);
  return Stop(*std::move(server), *std::get_if<Config>(&config), stop_signals);
}
