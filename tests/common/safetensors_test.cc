#include "sidewarp/safetensors.h"

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_files.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace sidewarp {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string FileOf(const std::string& claims) {
  return SafetensorsBytes("{" + claims + "}  ", BytesOf<float>({0, 1, 2, 3, 4, 5, 6, 7}));
}

absl::StatusOr<std::vector<std::string>> TableNames(const std::string& bytes) {
  const ScratchFolder folder;
  SW_ASSIGN_OR_RETURN(const auto tables, OpenTableFiles({{folder.Write("model.bin", bytes)}}));
  std::vector<std::string> names;
  names.reserve(tables.size());
  for (const TableSource& table : tables) names.push_back(table.spec.name);
  return names;
}

TEST(SafetensorsTest, ReadsPartsOfTensorsInTheOrderOfTheirData) {
  const ScratchFolder folder;
  const auto file = SafetensorsFile::Open(folder.Write(
      "m", FileOf(R"("__metadata__":{"format":"pt"},)" + Claim("a", "F32", "2,3", "8,32") + "," +
                  Claim("b", "BF16", "4", "0,8"))));
  SW_ASSERT_OK(file);
  ASSERT_EQ(file->tensors().size(), 2);
  EXPECT_EQ(file->tensors()[0].dtype, DType::kBFloat16);
  const SafetensorsFile::Entry& a = file->tensors()[1];
  EXPECT_THAT(a.shape, ElementsAre(2, 3));

  std::vector<float> part(2);
  SW_ASSERT_OK(file->Read(a, 16, std::as_writable_bytes(std::span(part))));
  EXPECT_THAT(part, ElementsAre(6, 7));
  EXPECT_THAT(file->Read(a, 20, std::as_writable_bytes(std::span(part))).message(),
              HasSubstr("outside tensor 'a'"));

  std::filesystem::resize_file(folder.PathOf("m"), a.file_offset);
  EXPECT_THAT(file->Read(a, 0, std::as_writable_bytes(std::span(part))).message(),
              HasSubstr("truncated"));
}

TEST(SafetensorsTest, NamesTablesAsTorchRecDoesAndPassesOverTheRest) {
  const auto names = TableNames(FileOf(
      Claim("embedding_bags.user.weight", "F32", "1,2", "0,8") + "," +
      Claim("sparse.embedding_bags.item.weight", "F16", "1,2", "8,12") + "," +
      Claim("plain.weight", "BF16", "2,1", "12,16") + "," + Claim("bias", "F32", "1", "16,20") +
      "," + Claim("positions", "I32", "1,1", "20,24") + "," + Claim("step", "F64", "", "24,32")));
  SW_ASSERT_OK(names);
  EXPECT_THAT(*names, ElementsAre("user", "item", "plain.weight"));
}

TEST(SafetensorsTest, ErrorsNameTheFileAndTheCause) {
  const std::string table = Claim("t", "F32", "2,4", "0,32");
  const std::pair<std::string, std::string> cases[] = {
      {"", "is empty"},
      {"PK\x03\x04 and the rest of an archive", "zip archive"},
      {"\x80\x02}q and the rest", "pickle"},
      {"version https://git-lfs and the rest", "Git LFS"},
      {R"({"weight_map": {}})", "perhaps an index"},
      {"short", "is not a safetensors file"},
      {FileOf(table).substr(0, 20), "its header needs"},
      {FileOf(Claim("t", "F32", "3,4", "0,48")), "tensor 't' needs"},
      {FileOf("\"t\":"), "not valid JSON"},
      {FileOf("\"t\":3"), "tensor 't' needs a dtype"},
      {FileOf(Claim("t", "F32", "-2,-4", "0,32")), "a shape of whole numbers"},
      {FileOf(Claim("t", "F32", "2,4", "32,0")), "two rising data_offsets"},
      {FileOf(Claim("t", "F32", "2,3", "0,32")), "does not match the 32 bytes"},
      {FileOf(Claim("t", "F32", "4611686018427387904,4", "0,0")), "does not match the 0 bytes"},
      {FileOf(table + "," + Claim("u", "F32", "1,1", "4,8")), "'t' and 'u' overlap"},
      {FileOf(Claim("t", "F64", "2,2", "0,32")), "tensor 't' is F64 [2, 2]"},
      {FileOf(Claim("embedding_bags.t.weight", "I32", "2,4", "0,32")), "is int32 [2, 4]"},
      {FileOf(Claim("t", "U8", "2,16", "0,32")), "name the format of its packed rows"},
      {FileOf(Claim("t", "F32", "8,0", "0,0")), "a row has from 1"},
      {FileOf(table + "," + Claim("t.keys", "I64", "0", "0,0")), "it must be int64 [2]"},
      {FileOf(R"("__metadata__":{"sidewarp.tables":"{\"t\":{\"dim\":4}}"},)" + table),
       "must give a format and a dim"},
      {FileOf(Claim("t", "F32", "8", "0,32")), "holds no table"},
      {FileOf(Claim("t", "F32", "1,1", "0,4") + "," +
              Claim("embedding_bags.t.weight", "F32", "1,1", "4,8")),
       "both name the table 't'"}};
  for (const auto& [bytes, cause] : cases) {
    const absl::Status status = TableNames(bytes).status();
    EXPECT_THAT(status.message(), HasSubstr("model.bin: ")) << cause;
    EXPECT_THAT(status.message(), HasSubstr(cause));
  }
}

TEST(SafetensorsTest, RefusesWhatIsNoFile) {
  const ScratchFolder folder;
  EXPECT_TRUE(absl::IsNotFound(SafetensorsFile::Open(folder.PathOf("missing")).status()));
  EXPECT_THAT(SafetensorsFile::Open(folder.PathOf(".")).status().message(), HasSubstr("directory"));
}

}  // namespace
}  // namespace sidewarp
