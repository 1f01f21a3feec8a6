#include "tests/fuzz/message_mutator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "sidewarp/dtype.h"
#include "sidewarp/v1/tensor.pb.h"

namespace sidewarp::testing {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

class Mutator {
 public:
  Mutator(std::span<const std::string_view> words, std::mt19937& random)
      : words_(words), random_(random) {}

  void MutateRoot(Message& message) {
    std::vector<v1::Tensor*> tensors;
    FindTensors(message, tensors);
    if (tensors.empty() || !OneIn(4)) return Mutate(message, /*is_root=*/true);
    MutateAlike(tensors);
  }

 private:
  static constexpr int kAppend = -1;

  static void FindTensors(Message& message, std::vector<v1::Tensor*>& tensors) {
    if (auto* tensor = google::protobuf::DynamicCastMessage<v1::Tensor>(&message)) {
      return tensors.push_back(tensor);
    }
    std::vector<const FieldDescriptor*> set;
    message.GetReflection()->ListFields(message, &set);
    for (const FieldDescriptor* field : set) {
      if (field->message_type() == nullptr || field->is_repeated()) continue;
      FindTensors(*message.GetReflection()->MutableMessage(&message, field), tensors);
    }
  }

  // Tensors must agree in types and extents, so this changes one of those wherever it stands.
  void MutateAlike(const std::vector<v1::Tensor*>& tensors) {
    const v1::Tensor& model = *tensors[Below(tensors.size())];
    const bool retype = model.shape().empty() || OneIn(4);
    const int64_t from = retype ? int64_t{model.dtype()} : model.shape(Below(model.shape_size()));
    const int64_t to = retype ? Below(v1::DataType_ARRAYSIZE) : OneIn(3) ? Below(70) : Integer();
    for (v1::Tensor* tensor : tensors) {
      if (!retype) std::ranges::replace(*tensor->mutable_shape(), from, to);
      if (retype && tensor->dtype() == from) tensor->set_dtype(static_cast<v1::DataType>(to));
      FitData(*tensor);
    }
  }

  void Mutate(Message& message, bool is_root) {
    const FieldDescriptor* field = PickField(message, is_root);
    if (field == nullptr) return;
    const Reflection& reflection = *message.GetReflection();
    const int size = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
    if (!is_root && OneIn(12)) {
      reflection.ClearField(&message, field);
    } else if (size > 0 && OneIn(8)) {
      reflection.RemoveLast(&message, field);
    } else {
      Set(message, field, size == 0 || OneIn(6) ? kAppend : Below(size));
    }
    auto* tensor = google::protobuf::DynamicCastMessage<v1::Tensor>(&message);
    if (tensor != nullptr && !OneIn(8)) FitData(*tensor);
  }

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }

  // Mostly one that is set. At the root nearly always, since another would replace the whole call.
  const FieldDescriptor* PickField(const Message& message, bool is_root) {
    std::vector<const FieldDescriptor*> set;
    message.GetReflection()->ListFields(message, &set);
    if (!set.empty() && !OneIn(is_root ? 16 : 3)) return set[Below(set.size())];
    const int count = message.GetDescriptor()->field_count();
    return count == 0 ? nullptr : message.GetDescriptor()->field(Below(count));
  }

  // A small number, or one beside a power of two, where sums and products overflow.
  int64_t Integer() {
    if (!OneIn(3)) return Below(10) - 1;
    constexpr std::array kPowers = {4, 8, 16, 20, 30, 31, 32, 47, 48, 62, 63};
    const uint64_t edge = (uint64_t{1} << kPowers[Below(kPowers.size())]) + Below(3) - 1;
    return static_cast<int64_t>(OneIn(5) ? -edge : edge);
  }

  float Float() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kValues = {0.0F,
                                    0.5F,
                                    1.0F,
                                    30.0F,
                                    Limits::denorm_min(),
                                    Limits::max(),
                                    Limits::infinity(),
                                    Limits::quiet_NaN()};
    return kValues[Below(kValues.size())] * (OneIn(4) ? -1.0F : 1.0F);
  }

  std::string Bytes(std::string bytes) {
    if (bytes.size() < sizeof(int64_t) || OneIn(8)) {
      return OneIn(2) ? Word() : std::string(Below(40), static_cast<char>(random_()));
    }
    const int64_t integer = Integer();
    const float real = Float();
    const size_t width = OneIn(2) ? 4 : 8;
    char* const element = &bytes[Below(bytes.size() / width) * width];
    OneIn(4) ? std::memcpy(element, &real, sizeof real) : std::memcpy(element, &integer, width);
    return bytes;
  }

  std::string Word() {
    return OneIn(20) ? std::string(Below(600), 'x') : std::string(words_[Below(words_.size())]);
  }

  void Set(Message& message, const FieldDescriptor* field, int index) {
    const Reflection& r = *message.GetReflection();
    const auto put = [&](auto set, auto set_repeated, auto add, auto value) {
      if (!field->is_repeated()) return (r.*set)(&message, field, value);
      if (index == kAppend) return (r.*add)(&message, field, value);
      (r.*set_repeated)(&message, field, index, value);
    };
#define SW_PUT(Type, value) \
  put(&Reflection::Set##Type, &Reflection::SetRepeated##Type, &Reflection::Add##Type, value)
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return SW_PUT(Int32, static_cast<int32_t>(Integer()));
      case FieldDescriptor::CPPTYPE_UINT32:
        return SW_PUT(UInt32, static_cast<uint32_t>(Integer()));
      case FieldDescriptor::CPPTYPE_INT64:
        return SW_PUT(Int64, Integer());
      case FieldDescriptor::CPPTYPE_UINT64:
        return SW_PUT(UInt64, static_cast<uint64_t>(Integer()));
      case FieldDescriptor::CPPTYPE_FLOAT:
        return SW_PUT(Float, Float());
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return SW_PUT(Double, double{Float()});
      case FieldDescriptor::CPPTYPE_BOOL:
        return SW_PUT(Bool, !OneIn(4));
      case FieldDescriptor::CPPTYPE_ENUM:
        return SW_PUT(EnumValue, OneIn(10) ? static_cast<int>(Integer())
                                           : Below(field->enum_type()->value_count()));
      case FieldDescriptor::CPPTYPE_STRING:
        return SetString(message, field, index);
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return SetMessage(message, field, index);
    }
#undef SW_PUT
  }

  void SetString(Message& message, const FieldDescriptor* field, int index) {
    const Reflection& r = *message.GetReflection();
    if (field->is_repeated()) {
      if (index == kAppend) return r.AddString(&message, field, Word());
      return r.SetRepeatedString(&message, field, index, Word());
    }
    const bool is_text = field->type() == FieldDescriptor::TYPE_STRING;
    r.SetString(&message, field, is_text ? Word() : Bytes(r.GetString(message, field)));
  }

  void SetMessage(Message& message, const FieldDescriptor* field, int index) {
    const Reflection& r = *message.GetReflection();
    Message* child = nullptr;
    if (!field->is_repeated()) {
      child = r.MutableMessage(&message, field);
    } else if (index != kAppend) {
      child = r.MutableRepeatedMessage(&message, field, index);
    } else {
      child = r.AddMessage(&message, field);
      if (r.FieldSize(message, field) > 1) child->CopyFrom(r.GetRepeatedMessage(message, field, 0));
    }
    Mutate(*child, /*is_root=*/false);
  }

  // Repeats or cuts what it has.
  static void FitData(v1::Tensor& tensor) {
    constexpr double kMostBytes = 32 << 10;
    if (tensor.dtype() <= 0 || !v1::DataType_IsValid(tensor.dtype())) return;
    auto bytes = static_cast<double>(SizeOf(static_cast<DType>(tensor.dtype())));
    for (const int64_t extent : tensor.shape()) bytes *= static_cast<double>(extent);
    if (!(bytes >= 0 && bytes <= kMostBytes)) return;
    const std::string old(tensor.data());
    std::string data(static_cast<size_t>(bytes), '\0');
    for (size_t i = 0; i < data.size() && !old.empty(); ++i) data[i] = old[i % old.size()];
    tensor.set_data(data);
  }

  std::span<const std::string_view> words_;
  std::mt19937& random_;
};

}  // namespace

void MutateMessage(Message& message, std::span<const std::string_view> words,
                   std::mt19937& random) {
  Mutator(words, random).MutateRoot(message);
}

}  // namespace sidewarp::testing
