#include "sidewarp/table_files.h"

#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sidewarp/input_file.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/table_file_writer.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace sidewarp {
namespace {

using ::testing::HasSubstr;

absl::StatusOr<std::string> DataOf(const std::vector<TableSource>& tables, size_t piece_bytes) {
  std::string data;
  for (const TableSource& table : tables) {
    const size_t size = StreamBytesOf(table.spec).value_or(TableBytes()).total();
    for (size_t offset = 0; offset < size; offset += piece_bytes) {
      std::string piece(std::min(piece_bytes, size - offset), '\0');
      SW_RETURN_IF_ERROR(table.Read(offset, std::as_writable_bytes(std::span(piece))));
      data += piece;
    }
  }
  return data;
}

void ExpectData(const absl::StatusOr<std::vector<TableSource>>& tables, const std::string& data) {
  SW_ASSERT_OK(tables);
  for (const size_t piece_bytes : {1, 5, 13, 1000})
    EXPECT_EQ(DataOf(*tables, piece_bytes).value(), data);
}

class TableFilesTest : public ::testing::Test {
 protected:
  absl::Status WriteExport(const std::string& data) {
    TableFileWriter writer(folder_.PathOf("export"));
    SW_RETURN_IF_ERROR(writer.Start(exported_));
    SW_RETURN_IF_ERROR(writer.Append(std::as_bytes(std::span(data))));
    return writer.Finish();
  }

  const ScratchFolder folder_;
  const std::vector<TableSpec> exported_ = {{.name = "half",
                                             .dtype = DType::kFloat16,
                                             .rows = 1,
                                             .dim = 3,
                                             .format = RowFormat::kFloat16,
                                             .in_host_memory = true,
                                             .cache_rows = 1,
                                             .has_moments = true},
                                            {.name = "packed",
                                             .dtype = DType::kUint8,
                                             .rows = 1,
                                             .dim = 3,
                                             .format = RowFormat::kInt4,
                                             .keyed = true,
                                             .capacity = 9}};
  const std::string exported_data_ = "halvesmmmmkkkkkkkkpacked";
  const std::string torchrec_ =
      SafetensorsBytes("{" + Claim("embedding_bags.t.weight", "U8", "2,3", "0,6") + "," +
                           Claim("embedding_bags.t.weight_qscale", "U8", "2,2", "6,10") + "," +
                           Claim("embedding_bags.t.weight_qbias", "F16", "2,1", "10,14") + "}",
                       "abcdefSSssBBbb");
  const std::string fortran_ =
      NpyBytes("'<f8'", "(3, 2)", BytesOf<double>({0, 2, 4, 1, 3, 5}), /*fortran=*/true);
};

TEST_F(TableFilesTest, AnExportReadsBackAsItWas) {
  SW_ASSERT_OK(WriteExport(exported_data_));
  EXPECT_THAT(WriteExport("too short").message(), HasSubstr("ended early"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.PathOf("")), {}), 1);

  const auto tables = OpenTableFiles({{folder_.PathOf("export")}});
  ExpectData(tables, exported_data_);
  for (size_t i = 0; i < exported_.size(); ++i) EXPECT_EQ(tables->at(i).spec, exported_[i]);
}

TEST_F(TableFilesTest, JoinsTorchRecsScalesAndBiases) {
  const std::vector<std::string> files = {folder_.Write("model", torchrec_)};
  ExpectData(OpenTableFiles(files, RowFormat::kFbgemmInt8), "SSBBabcssbbdef");
  EXPECT_EQ(OpenTableFiles(files, RowFormat::kFbgemmInt4)->at(0).spec.dim, 6);
  EXPECT_FALSE(OpenTableFiles(files, RowFormat::kInt4).ok());

  EXPECT_THAT(OpenTableFiles(files).status().message(), HasSubstr("do not look like int8"));
  std::string int8 = torchrec_;
  int8.replace(int8.find("abcdef"), 6, BytesOf<uint8_t>({0, 9, 255, 255, 0, 7}));
  EXPECT_EQ(OpenTableFiles({{folder_.Write("model", int8)}})->at(0).spec.format,
            RowFormat::kFbgemmInt8);
}

TEST_F(TableFilesTest, AnIndexMaySpreadATableOverItsShards) {
  folder_.Write("1", SafetensorsBytes("{" + Claim("t", "F32", "1,1", "0,4") + "}", "rrrr"));
  folder_.Write("2", SafetensorsBytes("{" + Claim("t.keys", "I64", "1", "0,8") + "}", "kkkkkkkk"));
  const auto open = [&](const std::string& map) {
    return OpenTableFiles({{folder_.Write("index.json", R"({"weight_map":{)" + map + "}}")}});
  };
  ExpectData(open(R"("t":"1","t.keys":"2")"), "kkkkkkkkrrrr");
  EXPECT_THAT(open(R"("t":"1","u":"1")").status().message(), HasSubstr("lists tensor 'u'"));
  EXPECT_THAT(open(R"("t":"3")").status().message(), HasSubstr("3: No such file"));
  EXPECT_THAT(open(R"("t":"folder/1")").status().message(), HasSubstr("beside the index"));
}

TEST_F(TableFilesTest, StreamsANpyFileInFortranOrder) {
  const auto tables = OpenTableFiles({{folder_.Write("item.npy", fortran_)}});
  ExpectData(tables, BytesOf<float>({0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(tables->at(0).spec.name, "item");
}

TEST_F(TableFilesTest, ADamagedFileIsNamedOrCanBeReadWhole) {
  SW_ASSERT_OK(WriteExport(exported_data_));
  const std::pair<std::string, std::string> originals[] = {
      {"damaged", *InputFile::Open(folder_.PathOf("export"))->ReadUpTo(0, 1 << 20)},
      {"damaged", torchrec_},
      {"damaged.npy", fortran_},
      {"damaged.json", R"({"weight_map":{"half":"export"}})"}};
  constexpr std::string_view kLikely = "0123456789-,\"[]{}";
  std::mt19937 random(6);
  int readable = 0;
  for (int trial = 0; trial < 8000; ++trial) {
    auto [name, bytes] = originals[trial % std::size(originals)];
    for (int changes = 1 + trial % 3; changes > 0; --changes) {
      bytes[random() % bytes.size()] =
          random() % 4 == 0 ? static_cast<char>(random()) : kLikely[random() % kLikely.size()];
    }
    if (trial % 13 == 0) bytes.resize(random() % bytes.size());
    const auto tables =
        OpenTableFiles({{folder_.Write(name, bytes)}},
                       trial % 5 == 0 ? std::nullopt : std::optional(RowFormat::kFbgemmInt4));
    if (tables.ok()) {
      SW_ASSERT_OK(DataOf(*tables, 7));
      ++readable;
    } else {
      ASSERT_THAT(tables.status().message(), HasSubstr(folder_.PathOf("")));
    }
  }
  EXPECT_GT(readable, 100);
}

}  // namespace
}  // namespace sidewarp
