#include "tests/kernels/update/update_case.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "gtest/gtest.h"
#include "kernels/update_math.h"
#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::update_test {
namespace {

template <class T>
T OneOf(std::initializer_list<T> choices, std::mt19937& random) {
  return choices.begin()[random() % choices.size()];
}

std::vector<float> RandomFloats(size_t count, DType dtype, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random()) * 0x1p-31F - 1;
  return DecodeFloats(EncodeFloats(values, dtype), dtype);
}

int64_t RandomId(const TableState& table, double skew, std::mt19937& random) {
  if (table.rows() == 0 || random() % 200 == 0) {
    return OneOf<int64_t>({-1, -2, table.rows(), INT32_MAX}, random);
  }
  const double share = std::pow(static_cast<double>(random()) * 0x1p-32, skew);
  const int64_t row =
      (static_cast<int64_t>(share * static_cast<double>(table.rows())) * 7919 + 5) % table.rows();
  return table.keys.empty() ? row : table.keys[row];
}

// A row's gradient, and for each column the sum of its terms' magnitudes.
struct RowGradient {
  std::vector<double> sum;
  std::vector<double> magnitude;
  int terms = 0;
};
using Gradients = std::vector<std::map<int64_t, RowGradient>>;

// The row of each id, or kNoRow.
std::vector<int64_t> RowsOfIds(const Tables& tables, const UpdateCase& update,
                               LookupReport& report) {
  std::vector<int64_t> rows;
  int64_t bag = 0;
  for (const CaseFeature& feature : update.features) {
    const TableState& table = tables[feature.table];
    std::map<int64_t, int64_t> row_of_key;
    for (const int64_t key : table.keys) row_of_key.emplace(key, row_of_key.size());
    bag += feature.shared ? 1 : update.batch;
    while (std::ssize(rows) < update.offsets[bag]) {
      const int64_t id = update.ids[rows.size()];
      int64_t& row = rows.emplace_back(kNoRow);
      if (id == update.padding_id) continue;
      if (!table.keys.empty()) {
        if (row_of_key.contains(id)) row = row_of_key[id];
        report.unknown_ids += row == kNoRow ? 1 : 0;
      } else if (id >= 0 && id < table.rows()) {
        row = id;
      } else if (report.bad.count++ == 0) {
        report.bad.first_position = rows.size() - 1;
      }
    }
  }
  return rows;
}

Gradients SumGradients(const Tables& tables, const UpdateCase& update,
                       const std::vector<int64_t>& rows) {
  int64_t width = 0;
  for (const CaseFeature& feature : update.features) width += tables[feature.table].dim;
  Gradients gradients(tables.size());
  const int64_t* offsets = update.offsets.data();
  int64_t column = 0;
  int64_t unpooled = 0;
  for (const CaseFeature& feature : update.features) {
    const int dim = tables[feature.table].dim;
    for (int64_t sample = 0; sample < update.batch; ++sample) {
      const int64_t* const bag = offsets + (feature.shared ? 0 : sample);
      const int64_t kept = std::count_if(rows.begin() + bag[0], rows.begin() + bag[1],
                                         [](int64_t row) { return row != kNoRow; });
      for (int64_t i = bag[0]; i < bag[1]; ++i, unpooled += dim) {
        if (rows[i] == kNoRow) continue;
        double scale = update.weights.empty() ? 1 : update.weights[i];
        if (feature.pooling == Pooling::kMean) scale /= static_cast<double>(kept);
        const int64_t first =
            feature.pooling == Pooling::kNone ? unpooled : sample * width + column;
        RowGradient& gradient = gradients[feature.table][rows[i]];
        ++gradient.terms;
        gradient.sum.resize(dim);
        gradient.magnitude.resize(dim);
        for (int c = 0; c < dim; ++c) {
          gradient.sum[c] += scale * update.grads[first + c];
          gradient.magnitude[c] += std::abs(scale * update.grads[first + c]);
        }
      }
    }
    offsets += feature.shared ? 1 : update.batch;
    column += dim;
  }
  return gradients;
}

// The gap between the values of `format` around `value`.
double Spacing(RowFormat format, double value) {
  const int exponent = std::ilogb(std::max(std::abs(value), 1e-30));
  if (format == RowFormat::kFloat16) return std::ldexp(1.0, std::max(exponent, -14) - 10);
  return std::ldexp(1.0, exponent - (format == RowFormat::kBFloat16 ? 7 : 23));
}

void ExpectTable(const TableState& before, const UpdateCase& update,
                 const std::map<int64_t, RowGradient>& gradients, const TableState& after) {
  const std::vector<float> old_values = before.Values();
  const std::vector<float> new_values = after.Values();
  const RowGradient none = {std::vector<double>(before.dim), std::vector<double>(before.dim)};
  for (int64_t row = 0; row < before.rows(); ++row) {
    const bool touched = gradients.contains(row);
    const RowGradient& gradient = touched ? gradients.at(row) : none;
    // At most one rounding for each term of a chunk and for each chunk, and a few others.
    const int roundings = std::min(gradient.terms, kChunkTerms) + gradient.terms / kChunkTerms + 32;
    const double sum_error = roundings * 0x1p-24;
    double moment = before.moments[row];
    double moment_error = 0;
    double rate = update.learning_rate;
    if (touched && update.optimizer == Optimizer::kRowwiseAdagrad) {
      for (int c = 0; c < before.dim; ++c) {
        moment += gradient.sum[c] * gradient.sum[c] / before.dim;
        moment_error += 2 * sum_error * std::abs(gradient.sum[c]) * gradient.magnitude[c];
      }
      moment_error = moment_error / before.dim + sum_error * moment;
      rate /= std::sqrt(moment) + update.epsilon;
    }
    ASSERT_NEAR(after.moments[row], moment, moment_error) << "row " << row;
    const double rate_error = moment_error == 0 ? 0 : moment_error / moment;
    for (int c = 0; c < before.dim; ++c) {
      const double expected = old_values[row * before.dim + c] - rate * gradient.sum[c];
      const double error = rate * gradient.magnitude[c] * (sum_error + rate_error);
      ASSERT_NEAR(new_values[row * before.dim + c], expected,
                  touched ? error + Spacing(before.format, std::abs(expected) + error) : 0)
          << "row " << row << ", column " << c << " of " << before.dim;
    }
  }
}

}  // namespace

std::vector<float> TableState::Values() const { return DecodeFloats(bytes, FloatTypeOf(format)); }

TableState MakeTable(RowFormat format, int dim, const std::vector<float>& values) {
  return {format, dim, EncodeFloats(values, FloatTypeOf(format)),
          std::vector<float>(values.size() / dim)};
}

TableState RandomTable(RowFormat format, int dim, int rows, std::mt19937& random) {
  TableState table =
      MakeTable(format, dim, RandomFloats(size_t{1} * rows * dim, DType::kFloat32, random));
  for (float& moment : table.moments) moment = static_cast<float>(random() % 3) / 4;
  return table;
}

Tables RandomTables(std::mt19937& random) {
  const uint32_t kind = random() % 4;
  Tables tables(1 + random() % 3);
  for (TableState& table : tables) {
    int dim = OneOf({8, 16, 24, 64, 128, 200, 256, 264, 512, 520}, random);
    if (kind == 0) dim = OneOf({4, 12, 32, 100, 300, 516}, random);
    if (kind == 1) dim = OneOf({1, 3, 4, 13, 32, 50, 257, 515}, random);
    table =
        RandomTable(OneOf({RowFormat::kFloat32, RowFormat::kFloat16, RowFormat::kBFloat16}, random),
                    dim, OneOf({0, 1, 3, 40, 40, 256, 256, 40'000 / dim}, random), random);
    table.in_host_memory = random() % 4 == 0;
    if (random() % 3 != 0) continue;
    const int64_t step = OneOf<int64_t>({3, int64_t{1} << 40}, random);
    for (int64_t row = 0; row < table.rows(); ++row) table.keys.push_back((row - 2) * step);
  }
  return tables;
}

UpdateCase RandomUpdate(const Tables& tables, int ids, std::mt19937& random) {
  UpdateCase update;
  update.batch = OneOf({1, 2, 7, 33, 150}, random);
  update.features.resize(1 + random() % 4);
  const bool pooled = random() % 6 != 0;
  int64_t grad_count = 0;
  for (CaseFeature& feature : update.features) {
    feature = {
        random() % tables.size(),
        pooled ? OneOf({Pooling::kSum, Pooling::kSum, Pooling::kMean}, random) : Pooling::kNone,
        pooled && random() % 5 == 0};
    const TableState& table = tables[feature.table];
    const int64_t length = 1 + ids / std::ssize(update.features) / update.batch;
    const bool ragged = random() % 3 != 0;
    const double skew = OneOf({1, 3, 12}, random);
    for (int64_t bag = 0; bag < (feature.shared ? 1 : update.batch); ++bag) {
      const int64_t count = ragged ? static_cast<int64_t>(random() % (2 * length + 1)) : length;
      for (int64_t i = 0; i < count; ++i) update.ids.push_back(RandomId(table, skew, random));
      update.offsets.push_back(std::ssize(update.ids));
      if (!pooled) grad_count += count * table.dim;
    }
    if (pooled) grad_count += update.batch * table.dim;
  }
  const auto narrow = [](int64_t id) { return id == static_cast<int32_t>(id); };
  if (random() % 2 == 0 && std::ranges::all_of(update.ids, narrow)) update.id_dtype = DType::kInt32;
  if (random() % 3 == 0) update.weights = RandomFloats(update.ids.size(), DType::kFloat32, random);
  if (random() % 3 == 0) update.padding_id = OneOf({-1, 0, 5}, random);
  update.grads_dtype = OneOf({DType::kFloat32, DType::kFloat16, DType::kBFloat16}, random);
  update.grads = RandomFloats(grad_count, update.grads_dtype, random);
  if (random() % 3 == 0) update.optimizer = Optimizer::kSgd;
  update.epsilon = OneOf({1e-8F, 0.1F}, random);
  update.seed = random();
  return update;
}

void ExpectStep(const Tables& before, const UpdateCase& update, const Tables& after,
                const LookupReport& report) {
  LookupReport expected;
  const std::vector<int64_t> rows = RowsOfIds(before, update, expected);
  EXPECT_EQ(report.bad.count, expected.bad.count);
  EXPECT_EQ(report.bad.first_position, expected.bad.first_position);
  EXPECT_EQ(report.unknown_ids, expected.unknown_ids);
  const Gradients gradients = expected.bad.count > 0 && !update.skip_bad_ids
                                  ? Gradients(before.size())
                                  : SumGradients(before, update, rows);
  for (size_t i = 0; i < before.size(); ++i) {
    SCOPED_TRACE(::testing::Message() << "table " << i << ", " << NameOf(before[i].format));
    ExpectTable(before[i], update, gradients[i], after[i]);
  }
}

}  // namespace sidewarp::kernels::update_test
