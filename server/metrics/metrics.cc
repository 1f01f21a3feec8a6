#include "server/metrics/metrics.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"
#include "server/base/sharded.h"
#include "server/engine/executor.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server {
namespace {

using prometheus::Counter;
using prometheus::Histogram;

double Seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

const Histogram::BucketBoundaries& SecondsBuckets() {
  static const absl::NoDestructor<Histogram::BucketBoundaries> buckets(
      {5e-6, 1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3,
       0.01, 0.02, 0.05, 0.1,  0.2,  0.5,  1,    2,    5,    10});
  return *buckets;
}

// Gathers the times of calls between scrapes. Many threads record them, and a Histogram's one lock
// would have them all take turns.
class ShardedTimes {
 public:
  void Observe(double seconds) {
    const auto bucket =
        std::ranges::lower_bound(SecondsBuckets(), seconds) - SecondsBuckets().begin();
    Shard& shard = shards_.mine();
    const MutexLock lock(shard.mutex);
    ++shard.counts[bucket];
    shard.sum += seconds;
  }

  void MoveTo(Histogram& histogram, Counter& counter) {
    for (Shard& shard : shards_) {
      const MutexLock lock(shard.mutex);
      histogram.ObserveMultiple(shard.counts, std::exchange(shard.sum, 0));
      for (double& count : shard.counts) counter.Increment(std::exchange(count, 0));
    }
  }

 private:
  struct Shard {
    Mutex mutex;
    std::vector<double> counts ABSL_GUARDED_BY(mutex) =
        std::vector<double>(SecondsBuckets().size() + 1);
    double sum ABSL_GUARDED_BY(mutex) = 0;
  };

  Sharded<Shard> shards_;
};

// The series of one op on one device, looked up once so that recording hashes no labels.
class Series {
 public:
  Series(prometheus::Registry& registry, std::string_view op, std::string_view device)
      : registry_(registry), op_(op), device_(device) {
    for (size_t code = 1; code < errors_.size(); ++code) {
      errors_[code] =
          &MakeCounter("sidewarp_errors_total", "Calls that failed, by gRPC status code.",
                       {{"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}});
    }
  }

  bool Is(std::string_view op, std::string_view device) const {
    return op == op_ && device == device_;
  }

  void RecordCall(absl::StatusCode code, Duration total) {
    unscraped_.Observe(Seconds(total));
    if (code != absl::StatusCode::kOk) errors_.at(static_cast<size_t>(code))->Increment();
  }

  void RecordIds(const kernels::LookupReport& report) {
    unknown_ids_.Increment(static_cast<double>(report.unknown_ids));
    cache_hits_.Increment(static_cast<double>(report.cache_hits));
    cache_misses_.Increment(static_cast<double>(report.cache_misses));
  }

  void BringUpToDate() { unscraped_.MoveTo(total_, requests_); }

  void RecordLaunch(std::span<const std::unique_ptr<Job>> batch) {
    Work work;
    size_t input_bytes = 0;
    size_t output_bytes = 0;
    for (const auto& job : batch) {
      queue_.Observe(Seconds(job->timing.queue));
      work.flops += job->work.flops;
      work.memory_bytes += job->work.memory_bytes;
      work.tokens += job->work.tokens;
      work.ids += job->work.ids;
      input_bytes += job->workspace.input_bytes();
      output_bytes += job->workspace.output_bytes();
    }
    launches_.Increment();
    launch_requests_.Observe(static_cast<double>(batch.size()));
    copy_.Observe(Seconds(batch.front()->timing.copy));
    kernel_.Observe(Seconds(batch.front()->timing.kernel));
    flops_.Increment(work.flops);
    kernel_bytes_.Increment(work.memory_bytes);
    tokens_.Increment(static_cast<double>(work.tokens));
    ids_.Increment(static_cast<double>(work.ids));
    input_bytes_.Increment(static_cast<double>(input_bytes));
    output_bytes_.Increment(static_cast<double>(output_bytes));
  }

 private:
  Counter& MakeCounter(const char* name, const char* help, prometheus::Labels labels = {}) {
    labels.insert({{"op", op_}, {"device", device_}});
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(labels);
  }

  Histogram& MakeHistogram(const char* name, const char* help,
                           const Histogram::BucketBoundaries& buckets = SecondsBuckets()) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_).Add(
        {{"op", op_}, {"device", device_}}, buckets);
  }

  prometheus::Registry& registry_;
  const std::string op_;
  const std::string device_;
  ShardedTimes unscraped_;
  std::array<Counter*, static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1> errors_ = {};

  Counter& requests_ = MakeCounter("sidewarp_requests_total", "Calls answered, failed ones too.");
  Counter& launches_ = MakeCounter("sidewarp_launches_total", "Kernel launches.");
  Counter& flops_ = MakeCounter("sidewarp_flops_total", "Floating-point operations asked for.");
  Counter& kernel_bytes_ =
      MakeCounter("sidewarp_kernel_bytes_total", "Bytes that kernels had to read and write.");
  Counter& tokens_ = MakeCounter("sidewarp_tokens_total", "Query tokens attended.");
  Counter& ids_ = MakeCounter("sidewarp_ids_total", "Ids looked up or written.");
  Counter& unknown_ids_ =
      MakeCounter("sidewarp_unknown_ids_total", "Ids that were no key of their table.");
  Counter& cache_hits_ = MakeCounter("sidewarp_row_cache_hits_total",
                                     "Rows of host tables that were read from the device's cache.");
  Counter& cache_misses_ = MakeCounter("sidewarp_row_cache_misses_total",
                                       "Rows of cached tables that were read from host memory.");
  Counter& input_bytes_ = MakeCounter("sidewarp_input_bytes_total", "Bytes given to kernels.");
  Counter& output_bytes_ = MakeCounter("sidewarp_output_bytes_total", "Bytes of results.");
  Histogram& total_ = MakeHistogram("sidewarp_request_seconds", "From arrival to reply.");
  Histogram& queue_ = MakeHistogram("sidewarp_queue_seconds", "From admission to launch.");
  Histogram& copy_ = MakeHistogram("sidewarp_copy_seconds", "A launch's copies, both ways.");
  Histogram& kernel_ = MakeHistogram("sidewarp_kernel_seconds", "A launch's kernel.");
  Histogram& launch_requests_ =
      MakeHistogram("sidewarp_launch_requests", "Requests fused into one launch.",
                    {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024});
};

}  // namespace

struct Metrics::State {
  Series& Find(std::string_view op, std::string_view device) {
    const auto found = std::ranges::find_if(series, [&](auto& s) { return s.Is(op, device); });
    CHECK(found != series.end()) << "no metrics for " << op << " on " << device;
    return *found;
  }

  prometheus::Registry registry;
  std::deque<Series> series;
  Mutex mutex;
  std::vector<std::pair<prometheus::Gauge*, std::function<double()>>> gauges ABSL_GUARDED_BY(mutex);
};

Metrics::Metrics(std::span<const std::string_view> ops, std::span<const std::string> devices)
    : state_(std::make_unique<State>()) {
  for (std::string_view op : ops) {
    for (const std::string& device : devices)
      state_->series.emplace_back(state_->registry, op, device);
    state_->series.emplace_back(state_->registry, op, kNoDevice);
  }
  prometheus::BuildGauge()
      .Name("sidewarp_start_time_seconds")
      .Help("When the server started, since the Unix epoch.")
      .Register(state_->registry)
      .Add({})
      .Set(Seconds(std::chrono::system_clock::now().time_since_epoch()));
}

Metrics::~Metrics() = default;

void Metrics::RecordCall(std::string_view op, std::string_view device, absl::StatusCode code,
                         Duration total) {
  state_->Find(op, device).RecordCall(code, total);
}

void Metrics::RecordLaunch(std::string_view device, std::span<const std::unique_ptr<Job>> batch) {
  state_->Find(batch.front()->op, device).RecordLaunch(batch);
}

void Metrics::RecordIds(const Job& job, const kernels::LookupReport& report) {
  if (report.unknown_ids + report.cache_hits + report.cache_misses == 0) return;
  state_->Find(job.op, job.executor->name()).RecordIds(report);
}

void Metrics::AddGauge(const std::string& name, const std::string& help,
                       const std::map<std::string, std::string>& labels,
                       std::function<double()> read) {
  auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(state_->registry);
  const MutexLock lock(state_->mutex);
  state_->gauges.emplace_back(&family.Add(labels), std::move(read));
}

std::string Metrics::Scrape() {
  const MutexLock lock(state_->mutex);
  for (const auto& [gauge, read] : state_->gauges) gauge->Set(read());
  for (Series& series : state_->series) series.BringUpToDate();
  return prometheus::TextSerializer().Serialize(state_->registry.Collect());
}

}  // namespace sidewarp::server
