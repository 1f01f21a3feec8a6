// Sends a server mixed calls over every transport, with cancels, short deadlines, reconnects and
// model swaps, and aborts at the first wrong result. tests/e2e/test_soak.py runs it.

#include <array>
#include <atomic>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "absl/log/initialize.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/soak/attention_load.h"
#include "tests/soak/model_load.h"

namespace sidewarp::soak {
namespace {

constexpr std::array kTransports = {Transport::kLane, Transport::kLane, Transport::kGrpc,
                                    Transport::kUnary};
constexpr int kReports = 20;

class Soak {
 public:
  Soak(std::string tcp, std::string unix_socket, int64_t calls)
      : tcp_(std::move(tcp)), unix_socket_(std::move(unix_socket)), wanted_(calls) {}

  void Run() {
    Round first(0);
    swapped_.Swap(Connect(Transport::kGrpc), first);
    {
      std::vector<std::jthread> threads;
      threads.reserve(kTransports.size() + 1);
      for (size_t i = 0; i < kTransports.size(); ++i) threads.emplace_back([this, i] { Work(i); });
      threads.emplace_back([this] { KeepSwapping(); });
    }
    for (const auto& [what, count] : tally_) {
      std::cout << what.first << ", " << what.second << ": " << count << '\n';
    }
  }

 private:
  Client Connect(Transport transport) const {
    // Without spinning, since the threads may outnumber the cores.
    return Must(Client::Connect(transport == Transport::kLane ? unix_socket_ : tcp_,
                                {.transport = transport,
                                 .connect_timeout = *Patiently().timeout,
                                 .lane_bytes = size_t{1} << 20,
                                 .spin = {}}));
  }

  void Work(size_t number) {
    Round round(number + 1);
    const AttentionLoad attention(number);
    WrittenModel written(absl::StrCat("soak", number));
    while (done_ < wanted_) {
      const Client client = Connect(kTransports[number]);
      round.Count("connect");
      CacheLoad cache(client, round.Below(1 << 30));
      for (int left = 1 + round.Below(200); left > 0 && done_ < wanted_; --left) {
        cache.AddStep(round);
        written.AddCall(client, round);
        // Lone calls take another way through the server than crowds.
        const int most = kTransports[number] == Transport::kUnary ? 16 : 200;
        for (int calls = round.OneIn(8) ? 0 : round.Below(most); calls > 0; --calls) {
          round.OneIn(3) ? attention.AddCall(client, round) : swapped_.AddLookup(client, round);
        }
        round.Finish();
        Report(round);
      }
      const auto cut_off = client.StartPing({.reply_bytes = 1000});
    }
    AddTally(round);
  }

  void KeepSwapping() {
    Round round(0);
    const Client client = Connect(Transport::kGrpc);
    while (done_ < wanted_) {
      swapped_.Swap(client, round);
      Report(round);
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    AddTally(round);
  }

  void Report(Round& round) {
    const int64_t count = round.CollectCount();
    const int64_t done = done_ += count;
    if (done * kReports / wanted_ == (done - count) * kReports / wanted_) return;
    const MutexLock lock(mutex_);
    std::cout << done << " calls\n" << std::flush;
  }

  void AddTally(const Round& round) {
    const MutexLock lock(mutex_);
    for (const auto& [what, count] : round.tally()) tally_[what] += count;
  }

  const std::string tcp_, unix_socket_;
  const int64_t wanted_;
  std::atomic<int64_t> done_ = 0;
  SwappedModel swapped_;
  Mutex mutex_;
  Tally tally_;  // Under the mutex while the threads run.
};

}  // namespace
}  // namespace sidewarp::soak

int main(int argc, char** argv) {
  int64_t calls = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[3], &calls) || calls < 1) {
    std::cerr << "usage: sidewarp-soak HOST:PORT unix:PATH CALLS\n";
    return 2;
  }
  absl::InitializeLog();
  sidewarp::soak::Soak(argv[1], argv[2], calls).Run();
}
