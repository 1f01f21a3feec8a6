// The kinds of flag that CLI11 lacks.
#ifndef SIDEWARP_SERVER_FLAG_TYPES_H_
#define SIDEWARP_SERVER_FLAG_TYPES_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "CLI/CLI.hpp"
#include "server/base/clock.h"
#include "sidewarp/shape.h"

namespace sidewarp::server {

template <class Unit>
void AddDuration(CLI::App& app, const std::string& name, Duration& value, const std::string& help) {
  using Count = std::chrono::duration<double, Unit>;
  const auto set = [name, &value](double count) {
    const bool in_range = count >= 0 && count <= Count(std::chrono::hours(1)).count();  // Not NaN.
    if (!in_range) throw CLI::ValidationError(name, "it must be from 0 to an hour");
    value = std::chrono::duration_cast<Duration>(Count(count));
  };
  app.add_option_function<double>(name, set, help)
      ->type_name("NUMBER")
      ->default_str(std::to_string(static_cast<int64_t>(Count(value).count())));
}

// `Size` is size_t, or an optional one.
template <class Size>
CLI::Option* AddSize(CLI::App& app, const std::string& name, Size& value, const std::string& help) {
  return app.add_option_function<size_t>(
                name, [&value](size_t bytes) { value = bytes; }, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(size_t{4096}, kMaxTensorBytes).description(""))
      ->type_name("SIZE");
}

inline void AddThreads(CLI::App& app, const std::string& name, std::optional<int>& value,
                       const std::string& help) {
  app.add_option_function<int>(
         name, [&value](int threads) { value = threads; }, help)
      ->check(CLI::Range(1, 1024).description(""));
}

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_FLAG_TYPES_H_
