#include "client/cli/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "sidewarp/narrow_float.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::reference {
namespace {

// A prime, so that the sequence does not repeat in step with any tensor's rows.
constexpr size_t kPeriod = 65521;

std::vector<std::byte> RandomBytes(size_t count, DType dtype, uint64_t seed) {
  std::vector<float> values(count);
  uint64_t counter = Scramble(seed);
  for (float& value : values) value = static_cast<float>(Scramble(++counter) >> 40) * 0x1p-23F - 1;
  return EncodeFloats(values, dtype);
}

std::vector<float> RowOf(const Tensor& tensor, int64_t row) {
  const size_t size = tensor.shape().back() * SizeOf(tensor.dtype());
  return DecodeFloats(tensor.bytes().subspan(row * size, size), tensor.dtype());
}

// `magnitude` bounds the terms that were summed to `expected`.
absl::Status CheckElement(const Tensor& out, size_t index, double expected, double magnitude) {
  float actual = 0;
  double tolerance = 2e-5;
  if (out.dtype() == DType::kFloat32) {
    actual = out.values<float>()[index];
  } else if (out.dtype() == DType::kFloat16) {
    actual = Float16ToFloat(out.values<uint16_t>()[index]);
    tolerance = 0x1p-10;
  } else {
    actual = BFloat16ToFloat(out.values<uint16_t>()[index]);
    tolerance = 0x1p-7;
  }
  if (std::abs(actual - expected) <= tolerance * magnitude) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("wrong result: element ", index, " of ",
                                          ShapeText(out.shape()), " is ", actual,
                                          ", and should be ", expected));
}

}  // namespace

void FillRandomly(const Tensor& tensor, uint64_t seed) {
  std::span<std::byte> rest = tensor.mutable_bytes();
  const std::vector<std::byte> period =
      RandomBytes(std::min(kPeriod, rest.size() / SizeOf(tensor.dtype())), tensor.dtype(), seed);
  while (!rest.empty()) {
    const size_t size = std::min(period.size(), rest.size());
    std::memcpy(rest.data(), period.data(), size);
    rest = rest.subspan(size);
  }
}

void FillWithIds(const Tensor& ids, uint32_t limit, uint64_t seed) {
  // A congruential generator, since a benchmark's clients share their cores with the server.
  uint64_t state = Scramble(seed);
  for (int32_t& id : ids.mutable_values<int32_t>()) {
    state = state * 6364136223846793005U + 1;
    id = static_cast<int32_t>((state >> 32) * limit >> 32);
  }
}

std::vector<float> AttentionRow(const AttentionRequest& request, int64_t row) {
  const bool heads_first = request.layout == Layout::kBhsd;
  const Shape& q_shape = request.q.shape();
  const int64_t heads = q_shape[heads_first ? 1 : 2];
  const int64_t queries = q_shape[heads_first ? 2 : 1];
  const int64_t kv_heads = request.k.shape()[heads_first ? 1 : 2];
  const int64_t keys = request.k.shape()[heads_first ? 2 : 1];
  const int64_t sequence = row / (heads * queries);
  const int64_t query = heads_first ? row % queries : row / heads % queries;
  const int64_t kv_head = (heads_first ? row / queries : row) % heads / (heads / kv_heads);
  const int64_t visible = request.causal ? query + keys - queries + 1 : keys;

  // The inputs are small, so exp needs no maximum subtracted.
  const std::vector<float> q = RowOf(request.q, row);
  std::vector<double> sums(request.v.shape().back());
  double total = 0;
  for (int64_t key = 0; key < visible; ++key) {
    const int64_t kv_row = heads_first ? (sequence * kv_heads + kv_head) * keys + key
                                       : (sequence * keys + key) * kv_heads + kv_head;
    const std::vector<float> k = RowOf(request.k, kv_row);
    const std::vector<float> v = RowOf(request.v, kv_row);
    const double weight =
        std::exp(std::inner_product(q.begin(), q.end(), k.begin(), 0.0) / std::sqrt(q.size()));
    total += weight;
    for (size_t i = 0; i < v.size(); ++i) sums[i] += weight * v[i];
  }
  std::vector<float> out(sums.size());
  for (size_t i = 0; i < out.size() && total > 0; ++i) out[i] = static_cast<float>(sums[i] / total);
  return out;
}

absl::Status CheckRow(const Tensor& out, int64_t row, std::span<const float> expected) {
  // Means of many values are small, and a bound of 1 would let zeros pass for them.
  double largest = 0.02;
  for (const float value : expected) largest = std::max<double>(largest, std::abs(value));
  for (size_t i = 0; i < expected.size(); ++i) {
    SW_RETURN_IF_ERROR(
        CheckElement(out, row * expected.size() + i, expected[i], std::min(1.0, 8 * largest)));
  }
  return absl::OkStatus();
}

Tables::Tables(int count, int64_t rows, int64_t dim, DType dtype)
    : encoded_(RandomBytes(kPeriod + dim, dtype, 0)), values_(DecodeFloats(encoded_, dtype)) {
  for (int i = 0; i < count; ++i) specs_.push_back({absl::StrCat("t", i), dtype, rows, dim});
}

std::vector<std::string> Tables::names() const {
  std::vector<std::string> names;
  names.reserve(specs_.size());
  for (const TableSpec& spec : specs_) names.push_back(spec.name);
  return names;
}

size_t Tables::StartOf(size_t table, int64_t row) {
  return Scramble((table << 32) + row) % kPeriod;
}

Client::TableReader Tables::reader() const {
  return [this](size_t table, size_t offset, std::span<std::byte> into) {
    const size_t width = SizeOf(specs_[table].dtype);
    const size_t row_size = specs_[table].dim * width;
    auto row = static_cast<int64_t>(offset / row_size);
    for (size_t skip = offset % row_size; !into.empty(); skip = 0) {
      const size_t size = std::min(row_size - skip, into.size());
      std::memcpy(into.data(), &encoded_[StartOf(table, row++) * width + skip], size);
      into = into.subspan(size);
    }
    return absl::OkStatus();
  };
}

absl::Status Tables::CheckBag(const LookupRequest& request, const Tensor& out, int64_t bag,
                              std::optional<int64_t> only_column) const {
  const int64_t batch = out.shape()[0];
  const int64_t table = bag / batch;
  const int64_t dim = specs_[table].dim;
  const size_t bag_size = request.lengths.values<int32_t>()[bag];
  const std::span<const int32_t> ids =
      request.ids.values<int32_t>().subspan(bag * bag_size, bag_size);
  for (int64_t column = only_column.value_or(0); column <= only_column.value_or(dim - 1);
       ++column) {
    double sum = 0;
    for (const int32_t id : ids) sum += values_[StartOf(table, id) + column];
    SW_RETURN_IF_ERROR(CheckElement(out, bag % batch * out.shape()[1] + table * dim + column, sum,
                                    std::abs(sum) + std::sqrt(bag_size)));
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::reference
