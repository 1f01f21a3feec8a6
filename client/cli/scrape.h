// Metrics in Prometheus's text format, and the little arithmetic that `sidewarp top` does on them.
#ifndef SIDEWARP_CLIENT_CLI_SCRAPE_H_
#define SIDEWARP_CLIENT_CLI_SCRAPE_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sidewarp::cli {

// A query takes the series of a name that have all of the labels in `filter`.
class Scrape {
 public:
  using Labels = std::map<std::string, std::string>;

  static absl::StatusOr<Scrape> Parse(std::string_view text);

  // Adds `weight` times each of the other's series to the same series here.
  void Add(const Scrape& other, double weight);

  // Nothing if there is no such series.
  std::optional<double> Sum(const std::string& name, const Labels& filter = {}) const;
  // The values of `label` in series that are above zero.
  std::set<std::string> ValuesOf(const std::string& label, const std::string& name,
                                 const Labels& filter = {}) const;

  // Nothing if the histogram is empty. A quantile is interpolated as Prometheus does it.
  std::optional<double> Mean(const std::string& histogram, const Labels& filter) const;
  std::optional<double> Quantile(double fraction, const std::string& histogram,
                                 const Labels& filter) const;

 private:
  std::map<Labels, double> Select(const std::string& name, const Labels& filter) const;

  std::map<std::string, std::map<Labels, double>> series_;
};

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_SCRAPE_H_
