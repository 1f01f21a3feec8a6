#include "client/cli/tensor_io.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "sidewarp/npy.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::cli {
namespace {

absl::StatusOr<Tensor> CopyOf(DType dtype, const Shape& shape, std::span<const std::byte> bytes) {
  SW_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape));
  std::ranges::copy(bytes, tensor.mutable_bytes().begin());
  return tensor;
}

absl::StatusOr<Tensor> ReadFile(const std::string& path) {
  SW_ASSIGN_OR_RETURN(const NpyArray array, ReadNpy(path));
  return CopyOf(array.dtype, array.shape, array.bytes);
}

// `parse` turns one item of a list into a Number, which is `kind` in words.
template <class Number, class Parse>
absl::StatusOr<Tensor> ReadFileOrList(const std::string& argument, std::string_view kind,
                                      Parse parse) {
  if (argument.find_first_not_of("0123456789+-.eE,[] ") != std::string::npos ||
      argument.find_first_of("0123456789[") == std::string::npos) {
    absl::StatusOr<Tensor> file = ReadFile(argument);
    if (!absl::IsNotFound(file.status()) || argument.ends_with(".npy")) return file;
    return absl::NotFoundError(
        absl::StrFormat("'%s' is neither a file nor a list of numbers, such as 7,1,2", argument));
  }
  std::vector<Number> numbers;
  for (const std::string_view item :
       absl::StrSplit(argument, absl::ByAnyChar(",[] "), absl::SkipEmpty())) {
    if (!parse(item, &numbers.emplace_back())) {
      return absl::InvalidArgumentError(
          absl::StrFormat("'%s' in the list '%s' is not %s", item, argument, kind));
    }
  }
  const Tensor list = Tensor::Borrow(numbers);
  return CopyOf(list.dtype(), list.shape(), list.bytes());
}

bool HoldsIntegers(const Tensor& tensor) {
  return tensor.dtype() == DType::kInt32 || tensor.dtype() == DType::kInt64;
}

absl::Status WrongType(const std::string& path, const Tensor& tensor, std::string_view remedy) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s: holds %s; %s", path,
                      HoldsIntegers(tensor) ? "integers" : NameOf(tensor.dtype()), remedy));
}

template <class Parse>
absl::StatusOr<Tensor> ReadWholeNumbers(const std::string& argument, std::string_view kind,
                                        Parse parse) {
  if (argument.empty()) return absl::StatusOr<Tensor>(std::in_place);
  SW_ASSIGN_OR_RETURN(Tensor tensor, ReadFileOrList<int64_t>(argument, kind, parse));
  if (HoldsIntegers(tensor)) return tensor;
  return WrongType(argument, tensor, "it needs integers, so save it after .astype('int64')");
}

// Calls `print` for 0 to `count` - 1. Past `limit` it leaves out the middle, and says so.
template <class Print>
void PrintEnds(int64_t count, int64_t limit, std::string_view gap, Print print) {
  for (int64_t i = 0; i < count; ++i) {
    if (count > limit && i == limit / 2) {
      absl::PrintF("%s", gap);
      i = count - limit / 2;
    }
    print(i);
  }
}

}  // namespace

bool ParseId(std::string_view text, int64_t* id) {
  if (absl::SimpleAtoi(text, id)) return true;
  uint64_t bits = 0;
  if (!absl::SimpleAtoi(text, &bits)) return false;
  *id = static_cast<int64_t>(bits);
  return true;
}

absl::StatusOr<Tensor> ReadIds(const std::string& argument) {
  return ReadWholeNumbers(argument, kIdInWords, ParseId);
}

absl::StatusOr<Tensor> ReadIntegers(const std::string& argument) {
  return ReadWholeNumbers(argument, "a whole number that fits int64", absl::SimpleAtoi<int64_t>);
}

absl::StatusOr<Tensor> ReadFloats(const std::string& argument, std::optional<DType> dtype) {
  if (argument.empty()) return absl::StatusOr<Tensor>(std::in_place);
  SW_ASSIGN_OR_RETURN(Tensor tensor, ReadFileOrList<float>(argument, "a number", absl::SimpleAtof));
  if (HoldsIntegers(tensor) || tensor.dtype() == DType::kBool) {
    return WrongType(argument, tensor, "it needs floats, so save it after .astype('float32')");
  }
  if (!dtype || dtype == tensor.dtype()) return tensor;
  const std::vector<float> values = tensor.ToFloats();
  for (const float value : values) {
    if (dtype != DType::kFloat16 || std::isinf(value)) continue;
    if (std::isinf(Float16ToFloat(FloatToFloat16(value)))) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s: holds %g, which is too large for float16; use --dtype bfloat16", argument, value));
    }
  }
  return Tensor::FromFloats(values, *dtype, tensor.shape());
}

absl::StatusOr<Tensor> ReadMask(const std::string& path) {
  if (path.empty()) return absl::StatusOr<Tensor>(std::in_place);
  SW_ASSIGN_OR_RETURN(Tensor tensor, ReadFile(path));
  if (!HoldsIntegers(tensor)) return tensor;
  return WrongType(path, tensor,
                   "save a mask after .astype('bool') to keep where it is true, or after "
                   ".astype('float32') to add it to the scores");
}

absl::Status WriteOrPrint(const Tensor& tensor, const std::string& path) {
  const Shape& shape = tensor.shape();
  if (!path.empty()) {
    SW_RETURN_IF_ERROR(WriteNpy(path, tensor.dtype(), shape, tensor.bytes()));
    absl::FPrintF(stderr, "Wrote %s to %s\n", ShapeText(shape), path);
    return absl::OkStatus();
  }
  // A terminal gets a summary. Anything else gets every digit, in a form that numpy.loadtxt reads.
  const bool brief = isatty(STDOUT_FILENO) != 0;
  const std::vector<float> values = tensor.ToFloats();
  const int64_t columns = shape.back();
  const int64_t rows = columns == 0 ? 0 : std::ssize(values) / columns;
  absl::PrintF("# %s %s\n", NameOf(tensor.dtype()), ShapeText(shape));
  PrintEnds(rows, brief ? 20 : rows, "...\n", [&](int64_t row) {
    PrintEnds(columns, brief ? 8 : columns, " ...", [&](int64_t column) {
      absl::PrintF("%s%*.*g", column == 0 ? "" : " ", brief ? 10 : 0, brief ? 5 : 9,
                   values[row * columns + column]);
    });
    absl::PrintF("\n");
  });
  if (brief && (rows > 20 || columns > 8)) absl::PrintF("# --out FILE.npy saves all of it.\n");
  return absl::OkStatus();
}

}  // namespace sidewarp::cli
