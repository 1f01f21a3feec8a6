// tests/e2e/test_cli.py checks the same code against NumPy itself.
#include "sidewarp/npy.h"

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sidewarp/narrow_float.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace sidewarp {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<NpyArray> Parse(const std::string& bytes) {
  const ScratchFolder folder;
  return ReadNpy(folder.Write("array.npy", bytes));
}

void ExpectArray(const absl::StatusOr<NpyArray>& array, DType dtype, const std::string& bytes) {
  SW_ASSERT_OK(array);
  EXPECT_EQ(array->dtype, dtype);
  EXPECT_EQ(BytesOf(array->bytes), bytes);
}

TEST(NpyTest, ReadsEveryVersion) {
  const std::string data = BytesOf<float>({1, 2});
  for (const char version : {'\1', '\2', '\3'}) {
    ExpectArray(Parse(NpyBytes("'<f4'", "(2,)", data, false, version)), DType::kFloat32, data);
  }
}

TEST(NpyTest, ConvertsByteOrdersAndTypes) {
  ExpectArray(Parse(NpyBytes("'>i4'", "(1,)", "\1\2\3\4")), DType::kInt32, "\4\3\2\1");
  ExpectArray(Parse(NpyBytes("'<f8'", "()", BytesOf<double>({0.1}))), DType::kFloat32,
              BytesOf<float>({0.1F}));
  ExpectArray(Parse(NpyBytes("'>i2'", "(1L,)", "\xFF\xFE")), DType::kInt64, BytesOf<int64_t>({-2}));
  ExpectArray(Parse(NpyBytes("'|u1'", "(1,)", "\xFE")), DType::kInt64, BytesOf<int64_t>({254}));
  ExpectArray(Parse(NpyBytes("'<f2'", "(0, 3)", "", true)), DType::kFloat16, "");
}

TEST(NpyTest, TurnsFortranOrderIntoRows) {
  const auto array = Parse(NpyBytes(
      "'<i4'", "(2, 3, 2)", BytesOf<int32_t>({0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11}), true));
  ExpectArray(array, DType::kInt32, BytesOf<int32_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  EXPECT_THAT(array->shape, ElementsAre(2, 3, 2));
}

TEST(NpyTest, WritesBFloat16AsFloat32) {
  const ScratchFolder folder;
  const std::vector<float> values = {1.5, -2, 0.25};
  SW_ASSERT_OK(WriteNpy(folder.PathOf("a"), DType::kBFloat16, {3, 1},
                        EncodeFloats(values, DType::kBFloat16)));
  ExpectArray(ReadNpy(folder.PathOf("a")), DType::kFloat32, BytesOf(values));
  EXPECT_THAT(WriteNpy(folder.PathOf("no/a"), DType::kBool, {0}, {}).message(), HasSubstr("no/a"));
}

TEST(NpyTest, ErrorsNameTheFileAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"PK\x03\x04", "zip archive"},
      {"\x80\x04", "pickle"},
      {"1,2,3\n", "is not a .npy file"},
      {NpyBytes("'<f4'", "(1,)", "1234").substr(0, 30), "truncated within its header"},
      {NpyBytes("'<f4'", "(2,)", "1234"), "is truncated: its shape [2] calls for 8 bytes"},
      {NpyBytes("'<f4'", "(1,)", "12345678"), "more than one array"},
      {NpyBytes("'<f4'", "(1,)", "1234", false, 4), "format version 4"},
      {NpyBytes("'<f4'", "1", "1234"), "is damaged"},
      {NpyBytes("'<f4'", "(-1,)", ""), "impossible shape"},
      {NpyBytes("'<f4'", "(4294967296, 4294967296)", ""), "impossible shape"},
      {NpyBytes("'|O'", "(1,)", ""), "pickled Python objects"},
      {NpyBytes("'<c8'", "(1,)", "12345678"), "has the type '<c8'"},
      {NpyBytes("'<V2'", "(1,)", "12"), "bfloat16"},
      {NpyBytes("[('a', '<f4')]", "(1,)", "1234"), "named fields"},
      {NpyBytes("'<u8'", "(1,)", std::string(8, '\xFF')), "too large for int64"}};
  for (const auto& [bytes, cause] : cases) {
    const absl::Status status = Parse(bytes).status();
    EXPECT_THAT(status.message(), HasSubstr("array.npy: ")) << cause;
    EXPECT_THAT(status.message(), HasSubstr(cause));
  }
}

TEST(NpyTest, ADamagedFileGivesAnErrorOrAWholeArray) {
  const std::string whole = NpyBytes("'>f8'", "(2, 3)", std::string(48, '\1'), true);
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string bytes = whole;
    bytes[random() % (whole.size() - 48)] = whole[random() % whole.size()];
    const absl::StatusOr<NpyArray> array = Parse(bytes);
    if (array.ok()) {
      EXPECT_EQ(ByteSize(array->dtype, array->shape), array->bytes.size());
    } else {
      ++refused;
    }
  }
  EXPECT_GT(refused, 250);
}

}  // namespace
}  // namespace sidewarp
