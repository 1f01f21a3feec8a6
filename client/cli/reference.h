// Made-up inputs, and plain arithmetic to check the server's results on them.
#ifndef SIDEWARP_CLIENT_CLI_REFERENCE_H_
#define SIDEWARP_CLIENT_CLI_REFERENCE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sidewarp/client.h"

namespace sidewarp::reference {

// SplitMix64: consecutive inputs give unrelated outputs.
constexpr uint64_t Scramble(uint64_t x) {
  x *= 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// Fills a floating-point tensor with values from -1 to 1, as fast as memory can be written.
void FillRandomly(const Tensor& tensor, uint64_t seed);

// Fills an int32 tensor with values from 0 to `limit` - 1.
void FillWithIds(const Tensor& ids, uint32_t limit, uint64_t seed);

// Row number `row` of the output, counting all axes but the last. Of the request's options it
// knows `causal` only.
std::vector<float> AttentionRow(const AttentionRequest& request, int64_t row);

// An error unless that row of `out` is `expected` but for rounding to its type.
absl::Status CheckRow(const Tensor& out, int64_t row, std::span<const float> expected);

// Tables "t0", "t1" and so on, whose rows are worked out when they are needed, however many.
class Tables {
 public:
  Tables(int count, int64_t rows, int64_t dim, DType dtype);

  const std::vector<TableSpec>& specs() const { return specs_; }
  std::vector<std::string> names() const;

  // For Client::StreamTables. It refers to this object.
  Client::TableReader reader() const;

  // An error unless `out` has the sums of bag number `bag`, in one column or all. The
  // request has one feature for each table, and int32 ids in bags of one size.
  absl::Status CheckBag(const LookupRequest& request, const Tensor& out, int64_t bag,
                        std::optional<int64_t> only_column = std::nullopt) const;

 private:
  // A row is a window of one random sequence, and this is where it starts.
  static size_t StartOf(size_t table, int64_t row);

  std::vector<TableSpec> specs_;
  std::vector<std::byte> encoded_;
  std::vector<float> values_;
};

}  // namespace sidewarp::reference

#endif  // SIDEWARP_CLIENT_CLI_REFERENCE_H_
