// How the fields that lookups and updates share go into a message.
#ifndef SIDEWARP_CLIENT_CPP_BAGS_CODEC_H_
#define SIDEWARP_CLIENT_CPP_BAGS_CODEC_H_

#include <algorithm>
#include <span>
#include <string>

#include "client/cpp/codec.h"
#include "sidewarp/v1/embedding.pb.h"

namespace sidewarp::internal {

template <class Message>
void EncodeFeatures(std::span<const std::string> names, Message& to) {
  size_t size = 0;
  for (const std::string& name : names) size += name.size() + 1;
  std::string& lines = *to.mutable_feature_lines();
  lines.assign(size, '\n');
  char* next = lines.data();
  for (const std::string& name : names) next += name.copy(next, name.size()) + 1;
  if (std::ranges::count(lines, '\n') == std::ssize(names)) return;
  lines.clear();
  to.mutable_features()->Add(names.begin(), names.end());
}

// `operand_of` gives the Operand of a tensor of `from`.
template <class Request, class Message, class OperandOf>
void EncodeBags(const Request& from, Message& to, OperandOf operand_of) {
  to.set_model(from.model);
  EncodeFeatures(from.features, to);
  if (from.ids.has_value()) EncodeInput(operand_of(from.ids), to.mutable_ids());
  if (from.lengths.has_value()) EncodeInput(operand_of(from.lengths), to.mutable_lengths());
  if (from.offsets.has_value()) EncodeInput(operand_of(from.offsets), to.mutable_offsets());
  if (from.weights.has_value()) EncodeInput(operand_of(from.weights), to.mutable_weights());
  for (const Pooling pooling : from.pooling) to.add_pooling(static_cast<v1::Pooling>(pooling));
  for (const int32_t position : from.once) to.add_once(position);
  if (from.padding_id) to.set_padding_id(*from.padding_id);
  to.set_on_bad_id(static_cast<v1::OnBadId>(from.on_bad_id));
  to.set_return_timing(from.return_timing);
}

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_BAGS_CODEC_H_
