#include "server/transport/oip/parameters.h"

#include <charconv>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::oip {
namespace {

using google::protobuf::EnumValueDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using inference::InferParameter;

// The shortest text that parses to the same value, so that one parser serves every kind.
std::string TextOf(const InferParameter& value) {
  switch (value.parameter_choice_case()) {
    case InferParameter::kBoolParam:
      return value.bool_param() ? "true" : "false";
    case InferParameter::kInt64Param:
      return absl::StrCat(value.int64_param());
    case InferParameter::kUint64Param:
      return absl::StrCat(value.uint64_param());
    case InferParameter::kDoubleParam: {
      char text[32];
      return {text, std::to_chars(text, std::end(text), value.double_param()).ptr};
    }
    default:
      return value.string_param();
  }
}

absl::Status Unfit(std::string_view name, std::string_view text, std::string_view wanted) {
  return Invalid("parameter ", name, " is ", Quoted(text), "; it must be ", wanted);
}

template <class Integer>
absl::StatusOr<Integer> ParseInteger(std::string_view name, std::string_view text) {
  Integer number = 0;
  if (absl::SimpleAtoi(text, &number)) return number;
  return Unfit(name, text, absl::StrCat("an integer of ", 8 * sizeof number, " bits"));
}

absl::StatusOr<int> ParseChoice(const FieldDescriptor& field, std::string_view text) {
  std::vector<std::string> choices;
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    const EnumValueDescriptor& choice = *field.enum_type()->value(i);
    const std::string_view word = choice.name().substr(choice.name().rfind('_') + 1);
    if (word == "UNSPECIFIED" || word == "E4M3") continue;  // Neither is a type of the protocol.
    if (absl::EqualsIgnoreCase(word, text)) return choice.number();
    choices.push_back(absl::AsciiStrToLower(word));
  }
  return Unfit(field.name(), text, absl::StrCat("one of ", SomeNames(choices, std::identity())));
}

// Sets the field, or adds to it if it is a list.
absl::Status Store(const FieldDescriptor& field, std::string_view text, Message& request) {
  using google::protobuf::Reflection;
  const auto store = [&](auto set, auto add, auto value) {
    (request.GetReflection()->*(field.is_repeated() ? add : set))(&request, &field, value);
    return absl::OkStatus();
  };
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: {
      bool flag = false;
      if (!absl::SimpleAtob(text, &flag)) return Unfit(field.name(), text, "true or false");
      return store(&Reflection::SetBool, &Reflection::AddBool, flag);
    }
    case FieldDescriptor::CPPTYPE_INT32: {
      SW_ASSIGN_OR_RETURN(const int32_t number, ParseInteger<int32_t>(field.name(), text));
      return store(&Reflection::SetInt32, &Reflection::AddInt32, number);
    }
    case FieldDescriptor::CPPTYPE_INT64: {
      SW_ASSIGN_OR_RETURN(const int64_t number, ParseInteger<int64_t>(field.name(), text));
      return store(&Reflection::SetInt64, &Reflection::AddInt64, number);
    }
    case FieldDescriptor::CPPTYPE_FLOAT: {
      double number = 0;  // Rounded twice, as a Python float is on its way through our own client.
      if (!absl::SimpleAtod(text, &number)) return Unfit(field.name(), text, "a number");
      return store(&Reflection::SetFloat, &Reflection::AddFloat, static_cast<float>(number));
    }
    case FieldDescriptor::CPPTYPE_ENUM: {
      SW_ASSIGN_OR_RETURN(const int choice, ParseChoice(field, text));
      return store(&Reflection::SetEnumValue, &Reflection::AddEnumValue, choice);
    }
    case FieldDescriptor::CPPTYPE_STRING:
      if (field.is_repeated()) {
        request.GetReflection()->AddString(&request, &field, std::string(text));
      } else {
        request.GetReflection()->SetString(&request, &field, std::string(text));
      }
      return absl::OkStatus();
    default:
      return absl::InternalError(absl::StrCat(field.name(), " cannot be a parameter"));
  }
}

}  // namespace

absl::Status SetOption(std::string_view name, const InferParameter& value, Message& request) {
  const FieldDescriptor& field = *request.GetDescriptor()->FindFieldByName(name);
  const std::string text = TextOf(value);
  if (!field.is_repeated()) return Store(field, text, request);
  for (const std::string_view entry : absl::StrSplit(text, ',')) {
    SW_RETURN_IF_ERROR(Store(field, entry, request));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> IntegerOf(std::string_view name, const InferParameter& value) {
  return ParseInteger<int64_t>(name, TextOf(value));
}

}  // namespace sidewarp::server::oip
