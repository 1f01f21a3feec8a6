// Models, sizes and progress, for people to read.
#ifndef SIDEWARP_CLIENT_CLI_MODEL_TEXT_H_
#define SIDEWARP_CLIENT_CLI_MODEL_TEXT_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "sidewarp/requests.h"

namespace sidewarp::cli {

// As in "1.5 GB".
std::string ByteText(int64_t bytes);

void PrintModels(std::span<const ModelStatus> models, bool with_tables);

// A line on standard error, if that is a terminal. It is wiped at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Show(size_t done_bytes, size_t total_bytes);

 private:
  using Clock = std::chrono::steady_clock;

  const Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_;
};

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_MODEL_TEXT_H_
