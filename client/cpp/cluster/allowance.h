#ifndef SIDEWARP_CLIENT_CPP_CLUSTER_ALLOWANCE_H_
#define SIDEWARP_CLIENT_CPP_CLUSTER_ALLOWANCE_H_

#include <algorithm>
#include <chrono>
#include <stop_token>

#include "client/cpp/deadline.h"
#include "sidewarp/options.h"

namespace sidewarp::internal {

// The one deadline and stop token of a call that is made of several.
class Allowance {
 public:
  // From CallOptions, LoadOptions or ExportOptions.
  template <class Options>
  explicit Allowance(const Options& options)
      : deadline_(DeadlineAfter(options.timeout)), stop_(options.stop) {}

  // The options of the next part.
  CallOptions rest() const { return {.timeout = TimeLeft(deadline_), .stop = stop_}; }

  Allowance AtMost(std::chrono::nanoseconds time) const {
    return Allowance(CallOptions{.timeout = std::min(time, TimeLeft(deadline_)), .stop = stop_});
  }

 private:
  Deadline deadline_;
  std::stop_token stop_;
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_CLUSTER_ALLOWANCE_H_
