#include "client/cpp/cluster/bags.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/placement.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

absl::Status ReadFeatures(const ShardLayout& layout, const LookupRequest& request, Bags& bags) {
  const auto& [names, pooling] = std::tie(request.features, request.pooling);
  if (names.empty()) return Invalid("features is empty; it must name at least one table");
  if (pooling.size() > 1 && pooling.size() != names.size()) {
    return Invalid("pooling has ", pooling.size(),
                   " entries; it must have one, or one for each of the ", names.size(),
                   " features");
  }
  bags.pooled = pooling.empty() || pooling[0] != Pooling::kNone;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string field = absl::StrCat("features[", i, "]");
    SW_ASSIGN_OR_RETURN(const size_t position, layout.FindTable(field, names[i]));
    const ShardedTable& table = layout.tables[position];
    const Pooling kind = pooling.empty() ? Pooling::kSum : pooling[pooling.size() == 1 ? 0 : i];
    if (kind == Pooling::kCount && !table.keyed) {
      return Invalid(field, " is ", Quoted(table.name),
                     ", which has no keys; pooling count is for keyed tables");
    }
    if ((kind != Pooling::kNone) != bags.pooled) {
      return Invalid("pooling[", bags.pooled ? i : 0,
                     "] is none; it must be so for all features or for no feature");
    }
    if (!bags.pooled && i > 0 && table.dim != bags.width) {
      return Invalid(field, " has dim ", table.dim, " and features[0] has dim ", bags.width,
                     "; with pooling none they must have the same");
    }
    const int64_t column = bags.pooled ? bags.width : 0;
    const int64_t width = kind == Pooling::kCount ? 1 : table.dim;
    bags.features.push_back({.table = &table, .pooling = kind, .column = column, .width = width});
    bags.width = column + width;
  }
  for (size_t i = 0; i < request.once.size(); ++i) {
    const int32_t position = request.once[i];
    if (position < 0 || position >= std::ssize(names)) {
      return Invalid("once[", i, "] is ", position, "; it must be from 0 to ", names.size() - 1);
    }
    if (std::exchange(bags.features[position].once, true)) {
      return Invalid("once[", i, "] is ", position,
                     ", which is listed twice; positions must be distinct");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> ReadOffsets(const LookupRequest& request, int64_t id_count) {
  if (request.lengths.has_value() == request.offsets.has_value()) {
    return Invalid(request.lengths.has_value() ? "both lengths and offsets are"
                                               : "neither lengths nor offsets is",
                   " given; give exactly one");
  }
  if (request.offsets.has_value()) {
    SW_ASSIGN_OR_RETURN(std::vector<int64_t> offsets, ReadIntegers("offsets", request.offsets));
    for (size_t i = 0; i < offsets.size(); ++i) {
      const bool rises = i == 0 ? offsets[i] == 0 : offsets[i] >= offsets[i - 1];
      if (rises && (i + 1 < offsets.size() || offsets[i] == id_count)) continue;
      return Invalid("offsets[", i, "] is ", offsets[i],
                     "; offsets must rise from 0 to the number of ids, ", id_count);
    }
    return offsets;
  }
  SW_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths, ReadIntegers("lengths", request.lengths));
  std::vector<int64_t> offsets = {0};
  for (const int64_t length : lengths) {
    if (length < 0 || length > id_count - offsets.back()) {
      return Invalid("lengths[", offsets.size() - 1, "] is ", length,
                     "; lengths must be at least 0 and add up to the number of ids, ", id_count);
    }
    offsets.push_back(offsets.back() + length);
  }
  if (offsets.back() == id_count) return offsets;
  return Invalid("lengths add up to ", offsets.back(), "; they must add up to the number of ids, ",
                 id_count);
}

absl::Status DealBags(const LookupRequest& request, Bags& bags) {
  const int64_t count = std::ssize(bags.offsets) - 1;
  const int64_t once = std::ssize(request.once);
  const int64_t batched = std::ssize(bags.features) - once;
  bags.batch = batched == 0 ? 1 : (count - once) / batched;
  if (count < once || count != batched * bags.batch + once) {
    const int64_t last = request.offsets.has_value() ? 1 : 0;
    return Invalid(last > 0 ? "offsets" : "lengths", " has ", count + last, " entries; with ",
                   bags.features.size(), " features",
                   once > 0 ? absl::StrCat(", ", once, " of them given once,") : "",
                   " it must have ", batched, " * batch",
                   once + last > 0 ? absl::StrCat(" + ", once + last) : "");
  }
  int64_t next = 0;
  for (Bags::Feature& feature : bags.features) {
    feature.first_bag = next;
    feature.bag_count = feature.once ? 1 : bags.batch;
    next += feature.bag_count;
  }
  return absl::OkStatus();
}

absl::Status SiftIds(const LookupRequest& request, Bags& bags) {
  bags.passed_over.resize(bags.ids.size());
  for (size_t f = 0; f < bags.features.size(); ++f) {
    const Bags::Feature& feature = bags.features[f];
    for (int64_t sample = 0; sample < feature.bag_count; ++sample) {
      const int64_t bag = feature.first_bag + sample;
      for (int64_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
        const bool padding = bags.ids[i] == request.padding_id;
        if (!padding && !IsOutside(*feature.table, bags.ids[i])) continue;
        bags.passed_over[i] = true;
        if (padding) continue;
        ++bags.skipped_ids;
        if (request.on_bad_id == OnBadId::kSkip) continue;
        return Invalid("ids[", i, "] is ", bags.ids[i], ", in sample ", sample, " of feature ", f,
                       " (", Quoted(feature.table->name),
                       "); ids must be at least 0 and below that table's ", feature.table->rows,
                       " rows");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckReadable(std::string_view field, const Tensor& tensor,
                           std::initializer_list<DType> types) {
  if (!tensor.has_value()) return Invalid(field, " is missing");
  if (ByteSize(tensor.dtype(), tensor.shape()) != tensor.bytes().size()) {
    return Invalid(field, " is ", NameOf(tensor.dtype()), " ", ShapeText(tensor.shape()),
                   ", which does not match the ", tensor.bytes().size(), " bytes that it borrows");
  }
  if (std::ranges::count(types, tensor.dtype()) > 0) return absl::OkStatus();
  const auto name = [](std::string* text, DType type) { absl::StrAppend(text, NameOf(type)); };
  return Invalid(field, " has type ", NameOf(tensor.dtype()), "; it must be ",
                 absl::StrJoin(types, " or ", name));
}

absl::StatusOr<std::vector<int64_t>> ReadIntegers(std::string_view field, const Tensor& tensor) {
  SW_RETURN_IF_ERROR(CheckReadable(field, tensor, {DType::kInt32, DType::kInt64}));
  if (tensor.shape().size() != 1) {
    return Invalid(field, " has shape ", ShapeText(tensor.shape()), "; it must have one axis");
  }
  const auto widen = [](auto values) { return std::vector<int64_t>(values.begin(), values.end()); };
  return tensor.dtype() == DType::kInt32 ? widen(tensor.values<int32_t>())
                                         : widen(tensor.values<int64_t>());
}

absl::StatusOr<Bags> ReadBags(const ShardLayout& layout, const LookupRequest& request) {
  Bags bags;
  SW_RETURN_IF_ERROR(ReadFeatures(layout, request, bags));
  SW_ASSIGN_OR_RETURN(bags.ids, ReadIntegers("ids", request.ids));
  if (request.weights.has_value()) {
    SW_RETURN_IF_ERROR(CheckReadable("weights", request.weights, {DType::kFloat32}));
    if (request.weights.shape() != request.ids.shape()) {
      return Invalid("weights has shape ", ShapeText(request.weights.shape()),
                     "; it must have one number for each id, ", ShapeText(request.ids.shape()));
    }
    bags.weights = request.weights.values<float>();
  }
  SW_ASSIGN_OR_RETURN(bags.offsets, ReadOffsets(request, std::ssize(bags.ids)));
  SW_RETURN_IF_ERROR(DealBags(request, bags));
  SW_RETURN_IF_ERROR(SiftIds(request, bags));
  return bags;
}

}  // namespace sidewarp::internal
