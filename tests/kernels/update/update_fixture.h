// Puts tables on a device, changes them there, and reads them back.
#ifndef SIDEWARP_TESTS_KERNELS_UPDATE_UPDATE_FIXTURE_H_
#define SIDEWARP_TESTS_KERNELS_UPDATE_UPDATE_FIXTURE_H_

#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/log/check.h"
#include "kernels/blocking_runner.h"
#include "kernels/row_cache.h"
#include "tests/kernels/update/update_case.h"
#include "tests/support/device_test.h"

namespace sidewarp::kernels::update_test {

struct PlacedTable {
  TableView view;
  float* moments = nullptr;
};

struct PlacedTables {
  Tables original;
  std::vector<PlacedTable> tables;
};

// "emulated" is the GPUs' kernels on the host. A device that fails crashes the test.
class WritesTest : public testing::DeviceTest {
 protected:
  void SetUp() override;

  UpdateKernel& update_kernel() { return emulated() ? *emulated_update_ : device().update(); }
  BlockingRunner& runner() { return *runner_; }

  template <class T>
  T* Upload(const std::vector<T>& values) {
    return reinterpret_cast<T*>(runner_->Upload(std::as_bytes(std::span(values))).value());
  }
  template <class T>
  T* Share(const std::vector<T>& values) {
    return reinterpret_cast<T*>(runner_->Share(std::as_bytes(std::span(values))).value());
  }
  template <class T>
  std::vector<T> Download(const T* data, size_t count) {
    std::vector<T> values(count);
    if (count == 0) return values;
    std::memcpy(values.data(), runner_->Download(data, count * sizeof(T))->data(),
                count * sizeof(T));
    return values;
  }
  // Device memory full of NaNs.
  std::byte* Stale(size_t bytes) { return Upload(std::vector(bytes, std::byte{0xFF})); }

  // A table in host memory gets a cache that holds some of its rows, unless the device is the CPU.
  PlacedTables Place(const Tables& tables);
  // Also checks that the cached copies agree with their rows.
  Tables ReadBack(const PlacedTables& placed);

  // With all its memory. It sorts and steps.
  UpdateProblem Prepare(const PlacedTables& placed, const UpdateCase& update);
  // Makes a problem staged, and returns the writes that will carry it out once they have a count.
  std::vector<RowsProblem> Stage(UpdateProblem& problem, const UpdateCase& update);

  // Each is one launch.
  void Run(const std::vector<UpdateProblem>& problems);
  void RunRows(const std::vector<RowsProblem>& problems);

 private:
  RowCache* MakeCache(const TableView& view, const TableState& table);

  std::optional<BlockingRunner> runner_;
  std::unique_ptr<UpdateKernel> emulated_update_;
  std::unique_ptr<RowsKernel> emulated_rows_;
  std::vector<std::unique_ptr<RowCache>> caches_;
  std::deque<std::vector<LookupFeature>> features_;
  std::deque<std::vector<UpdateTarget>> targets_;
};

}  // namespace sidewarp::kernels::update_test

#endif  // SIDEWARP_TESTS_KERNELS_UPDATE_UPDATE_FIXTURE_H_
