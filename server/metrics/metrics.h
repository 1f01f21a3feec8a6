// What the server tells Prometheus. docs/metrics.md lists every series.
#ifndef SIDEWARP_SERVER_METRICS_METRICS_H_
#define SIDEWARP_SERVER_METRICS_METRICS_H_

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/lookup.h"
#include "server/base/clock.h"
#include "server/engine/job.h"

namespace sidewarp::server {

// Thread-safe.
class Metrics {
 public:
  // The device label of a call that was refused before it had a device.
  static constexpr std::string_view kNoDevice = "none";

  // Every series starts at 0, so that a rate shows the first call too.
  Metrics(std::span<const std::string_view> ops, std::span<const std::string> devices);
  ~Metrics();

  // REQUIRES, for all three: the op and the device are among those above.
  void RecordCall(std::string_view op, std::string_view device, absl::StatusCode code,
                  Duration total);
  void RecordLaunch(std::string_view device, std::span<const std::unique_ptr<Job>> batch);
  // What a finished job found among its ids.
  void RecordIds(const Job& job, const kernels::LookupReport& report);

  // `read` is called at each scrape.
  void AddGauge(const std::string& name, const std::string& help,
                const std::map<std::string, std::string>& labels, std::function<double()> read);

  // In Prometheus's text format.
  std::string Scrape();

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_METRICS_METRICS_H_
