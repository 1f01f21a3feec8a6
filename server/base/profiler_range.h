// Marks a stage of the server's work for a profiler, with NVTX.
#ifndef SIDEWARP_SERVER_BASE_PROFILER_RANGE_H_
#define SIDEWARP_SERVER_BASE_PROFILER_RANGE_H_

#include <string_view>

namespace sidewarp::server {

// It lasts for its scope. Without a profiler it does nothing but test a pointer.
class ProfilerRange {
 public:
  explicit ProfilerRange(std::string_view name);
  ~ProfilerRange();
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_BASE_PROFILER_RANGE_H_
