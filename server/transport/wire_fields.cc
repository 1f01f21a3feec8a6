#include "server/transport/wire_fields.h"

#include <cstdint>

#include "google/protobuf/io/coded_stream.h"
#include "server/base/errors.h"

namespace sidewarp::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// The low three bits of a tag.
enum WireType : uint8_t { kVarint, kEightBytes, kDelimited, kGroupStart, kGroupEnd, kFourBytes };

// One byte of them can parse into eight.
bool HasPackedVarints(const FieldDescriptor& field) {
  return field.is_packable() && field.type() != FieldDescriptor::TYPE_FLOAT &&
         field.type() != FieldDescriptor::TYPE_DOUBLE;
}

class FieldCounter {
 public:
  FieldCounter(google::protobuf::io::ZeroCopyInputStream& message, size_t most)
      : in_(&message), left_(most) {}

  // False if the message is malformed or has too many.
  bool Walk(const Descriptor& type) {
    while (const uint32_t tag = in_.ReadTag()) {
      if (!Count(1) || !SkipValue(tag, type)) return false;
    }
    return in_.ConsumedEntireMessage();
  }

  bool too_many() const { return too_many_; }

 private:
  bool Count(size_t fields) {
    too_many_ = fields > left_;
    if (!too_many_) left_ -= fields;
    return !too_many_;
  }

  bool SkipValue(uint32_t tag, const Descriptor& type) {
    uint64_t ignored = 0;
    switch (tag & 7) {
      case kVarint:
        return in_.ReadVarint64(&ignored);
      case kEightBytes:
        return in_.Skip(8);
      case kFourBytes:
        return in_.Skip(4);
      case kDelimited:
        return SkipDelimited(type.FindFieldByNumber(static_cast<int>(tag >> 3)));
      default:
        return false;  // No proto3 message has groups.
    }
  }

  bool SkipDelimited(const FieldDescriptor* field) {
    int size = 0;
    if (!in_.ReadVarintSizeAsInt(&size)) return false;
    if (field == nullptr) return in_.Skip(size);
    if (HasPackedVarints(*field) && !Count(size / 8)) return false;
    if (field->message_type() == nullptr) return in_.Skip(size);
    const auto [outer, depth_left] = in_.IncrementRecursionDepthAndPushLimit(size);
    return depth_left >= 0 && Walk(*field->message_type()) &&
           in_.DecrementRecursionDepthAndPopLimit(outer);
  }

  google::protobuf::io::CodedInputStream in_;
  size_t left_;
  bool too_many_ = false;
};

}  // namespace

absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& message,
                             const Descriptor& type, size_t most) {
  FieldCounter counter(message, most);
  if (counter.Walk(type)) return absl::OkStatus();
  if (!counter.too_many()) return MalformedError(type);
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has over ", most, " fields and list entries (--max-request-fields)"));
}

absl::Status MalformedError(const Descriptor& type) {
  return Invalid("the request is not a well-formed ", type.name());
}

}  // namespace sidewarp::server
