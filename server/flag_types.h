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

inline constexpr size_t kLeastSize = 4096;

// Both throw the ValidationError of the flag `name`.
Duration ParseDuration(const std::string& name, const std::string& text,
                       std::chrono::duration<double, std::nano> unit);
size_t ParseSize(const std::string& name, const std::string& text, size_t least, size_t most);

template <class Unit>
void AddDuration(CLI::App& app, const std::string& name, Duration& value, const std::string& help) {
  using Count = std::chrono::duration<double, Unit>;
  const auto set = [name, &value](const std::string& text) {
    value = ParseDuration(name, text, Count(1));
  };
  app.add_option_function<std::string>(name, set, help)
      ->type_name("NUMBER")
      ->default_str(std::to_string(static_cast<int64_t>(Count(value).count())));
}

// `Size` is size_t, or an optional one.
template <class Size>
CLI::Option* AddSize(CLI::App& app, const std::string& name, Size& value, const std::string& help,
                     size_t least = kLeastSize, size_t most = kMaxTensorBytes) {
  const auto set = [=, &value](const std::string& text) {
    value = ParseSize(name, text, least, most);
  };
  return app.add_option_function<std::string>(name, set, help)->type_name("SIZE");
}

// It refuses an empty path: an unset shell variable must not turn a protection off.
CLI::Option* AddPath(CLI::App& app, const std::string& name, std::string& path,
                     const std::string& help, const std::string& kind = "file");

inline void AddThreads(CLI::App& app, const std::string& name, std::optional<int>& value,
                       const std::string& help) {
  app.add_option_function<int>(
         name, [&value](int threads) { value = threads; }, help)
      ->check(CLI::Range(1, 1024).description(""));
}

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_FLAG_TYPES_H_
