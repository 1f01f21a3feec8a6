// What `sidewarp top` shows.
#ifndef SIDEWARP_CLIENT_CLI_TOP_PAGE_H_
#define SIDEWARP_CLIENT_CLI_TOP_PAGE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/scrape.h"
#include "client/cli/screen.h"
#include "sidewarp/requests.h"

namespace sidewarp::cli {

// One look at one server. After a failure, all that follows it is empty.
struct Reading {
  std::string address;
  absl::Status failure;
  ServerStatus status;
  Scrape metrics;
  // The change of each series in a second. Empty without an earlier look at the same process.
  Scrape rates;
};

std::vector<PageLine> TopPage(const std::vector<Reading>& servers, absl::Time now, size_t width);

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_TOP_PAGE_H_
