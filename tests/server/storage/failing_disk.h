// The real file system, with a limit on what may be written and syncs that can be made to fail.
#ifndef SIDEWARP_TESTS_SERVER_STORAGE_FAILING_DISK_H_
#define SIDEWARP_TESTS_SERVER_STORAGE_FAILING_DISK_H_

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>

#include "rocksdb/env.h"

namespace sidewarp::server::storage {

class FailingDisk {
 public:
  static constexpr int64_t kPlenty = std::numeric_limits<int64_t>::max();

  FailingDisk();

  rocksdb::Env* env() const { return env_.get(); }

  // The bytes that may still be appended to files. An append that finds too few takes what there
  // is.
  std::atomic<int64_t> room = kPlenty;
  // So many of the next syncs of a file fail, with its data already in the file.
  std::atomic<int64_t> failing_syncs = 0;

 private:
  std::unique_ptr<rocksdb::Env> env_;
};

}  // namespace sidewarp::server::storage

#endif  // SIDEWARP_TESTS_SERVER_STORAGE_FAILING_DISK_H_
