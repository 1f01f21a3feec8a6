#include "server/storage/data_folder.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "rocksdb/convenience.h"
#include "rocksdb/db.h"
#include "rocksdb/merge_operator.h"
#include "sidewarp/safetensors.h"
#include "sidewarp/status_macros.h"
#include "tests/server/storage/failing_disk.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace sidewarp::server::storage {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const std::vector<StoredTable> kTables = {
    {.name = "user", .format = "float16", .rows = 50, .dim = 4, .row_bytes = 8},
    {.name = "../item",
     .format = "int4",
     .rows = 10,
     .dim = 6,
     .row_bytes = 7,
     .keyed = true,
     .capacity = 50,
     .in_host_memory = true,
     .cache_rows = 5,
     .has_moments = true}};
constexpr size_t kBaseBytes = 50 * 8 + 10 * (8 + 7 + 4);

std::span<const std::byte> AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
std::string AsString(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string FileContents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// All that can be read of a version, and of a folder.
struct VersionContents {
  int64_t number = 0;
  std::vector<StoredTable> tables;
  std::string base;
  std::map<std::tuple<size_t, Column, int64_t>, std::string> changes;
  int64_t writes = 0;
  std::vector<std::string> tokens;

  bool operator==(const VersionContents&) const = default;
};
using Contents = std::map<std::string, std::vector<VersionContents>>;  // Serving, then previous.

void Apply(const Change& change, VersionContents& version) {
  const size_t size = change.values.size() / change.rows.size();
  for (size_t i = 0; i < change.rows.size(); ++i) {
    if (change.rows[i] < 0) continue;
    version.changes[{change.table, change.column, change.rows[i]}] =
        AsString(change.values.subspan(i * size, size));
  }
}

absl::StatusOr<Contents> ReadAll(const DataFolder& folder) {
  Contents contents;
  for (const StoredModel& model : folder.Models()) {
    for (const auto& version : {model.serving, model.previous}) {
      if (version == nullptr) continue;
      VersionContents& read = contents[model.name].emplace_back();
      SW_ASSIGN_OR_RETURN(const StoredVersion::History history, version->ReadHistory());
      read = {version->number(), version->tables(), "", {}, history.writes, history.tokens};
      SW_RETURN_IF_ERROR(version->ReadBase([&](std::span<const std::byte> bytes) {
        read.base += AsString(bytes);
        return absl::OkStatus();
      }));
      SW_RETURN_IF_ERROR(version->ReadChanges([&](const Change& change) {
        Apply(change, read);
        return absl::OkStatus();
      }));
    }
  }
  return contents;
}

// Each action keeps expected_ in step if it succeeds.
class DataFolderTest : public ::testing::Test {
 protected:
  void SetUp() override { SW_ASSERT_OK(Reopen()); }

  absl::Status Reopen() {
    folder_.reset();
    SW_ASSIGN_OR_RETURN(folder_, DataFolder::Open(path_, disk_.env()));
    return absl::OkStatus();
  }

  std::string RandomBytes(size_t count) {
    std::string bytes(count, 0);
    for (char& byte : bytes) byte = static_cast<char>(random_());
    return bytes;
  }

  StoredModel Find(const std::string& name) {
    for (const StoredModel& model : folder_->Models()) {
      if (model.name == name) return model;
    }
    return {};
  }

  absl::Status Load(const std::string& name) {
    const std::string base = RandomBytes(kBaseBytes);
    SW_ASSIGN_OR_RETURN(const auto writer, folder_->StartVersion(++number_, kTables, ""));
    SW_RETURN_IF_ERROR(writer->Append(AsBytes(base).first(401)));
    SW_RETURN_IF_ERROR(writer->Append(AsBytes(base).subspan(401)));
    SW_ASSIGN_OR_RETURN(const auto version, writer->Finish());
    SW_RETURN_IF_ERROR(folder_->SetModel({name, "cpu", version, Find(name).serving}));
    std::vector<VersionContents>& versions = expected_[name];
    versions.insert(versions.begin(), {number_, kTables, base});
    if (versions.size() > 2) versions.pop_back();
    return absl::OkStatus();
  }

  absl::Status Write(const std::string& name) {
    const std::vector<int64_t> rows = {static_cast<int64_t>(random_() % 25), -1,
                                       static_cast<int64_t>(25 + random_() % 25)};
    const std::string values = RandomBytes(24);
    const std::vector<Change> changes = {{0, Column::kRows, rows, AsBytes(values)},
                                         {0, Column::kMoments, rows, AsBytes(values).first(12)},
                                         {1, Column::kKeys, rows, AsBytes(values)},
                                         {1, Column::kRows, rows, AsBytes(values).first(21)}};
    const std::string token = RandomBytes(random_() % 2 * 16);
    SW_RETURN_IF_ERROR(Find(name).serving->Write(changes, token));
    VersionContents& version = expected_[name][0];
    for (const Change& change : changes) Apply(change, version);
    ++version.writes;
    if (!token.empty()) version.tokens.push_back(token);
    return absl::OkStatus();
  }

  absl::Status RollBack(const std::string& name) {
    StoredModel model = Find(name);
    std::swap(model.serving, model.previous);
    SW_RETURN_IF_ERROR(folder_->SetModel(model));
    std::swap(expected_[name][0], expected_[name][1]);
    return absl::OkStatus();
  }

  absl::Status Unload(const std::string& name) {
    SW_RETURN_IF_ERROR(folder_->RemoveModel(name));
    expected_.erase(name);
    return absl::OkStatus();
  }

  absl::Status DoSomething() {
    const std::string name = random_() % 2 == 0 ? "a" : "../b\n";
    const uint32_t choice = random_() % 12;
    if (!expected_.contains(name) || choice < 2) return Load(name);
    if (choice == 2) return Unload(name);
    return choice == 3 && expected_[name].size() == 2 ? RollBack(name) : Write(name);
  }

  // A copy of the folder as it is now, which is what kill -9 would leave.
  std::string Snapshot() {
    std::string copy = scratch_.PathOf("copy");
    // RocksDB may delete a file meanwhile.
    for (std::error_code error = std::make_error_code(std::errc::interrupted); error;) {
      fs::remove_all(copy);
      fs::copy(path_, copy, fs::copy_options::recursive, error);
    }
    return copy;
  }

  absl::Status Check(const std::string& path) {
    SW_ASSIGN_OR_RETURN(const auto folder, DataFolder::Open(path, disk_.env()));
    SW_ASSIGN_OR_RETURN(const Contents contents, ReadAll(*folder));
    return contents == expected_ ? absl::OkStatus() : absl::UnknownError("the contents differ");
  }

  absl::Status CloseAndCheck() {
    folder_.reset();
    return Check(path_);
  }

  std::vector<std::string> BaseFiles() {
    std::vector<std::string> names;
    for (const auto& file : fs::directory_iterator(path_ + "/versions")) {
      names.push_back(file.path().filename());
    }
    std::ranges::sort(names);
    return names;
  }

  ScratchFolder scratch_;
  const std::string path_ = scratch_.PathOf("some/data");
  FailingDisk disk_;
  std::unique_ptr<DataFolder> folder_;
  Contents expected_;
  std::mt19937 random_{7};
  int64_t number_ = 0;
};

TEST_F(DataFolderTest, WhatWasAcknowledgedSurvivesAKill) {
  for (int step = 0; step < 60; ++step) {
    SW_ASSERT_OK(DoSomething());
    SW_ASSERT_OK(Check(Snapshot())) << "step " << step;
    SW_ASSERT_OK(step % 25 == 24 ? Reopen() : absl::OkStatus());
  }
}

TEST_F(DataFolderTest, RemembersNumbersAndDevicesAndDeletesWhatNoModelNames) {
  for (int i = 0; i < 3; ++i) SW_ASSERT_OK(Load("a"));
  SW_ASSERT_OK(Load("b"));
  SW_ASSERT_OK(Write("b"));
  std::shared_ptr<StoredVersion> unloaded = Find("b").serving;
  SW_ASSERT_OK(Unload("b"));
  SW_EXPECT_OK(std::exchange(unloaded, nullptr)->Write({}, "late"));
  EXPECT_THAT(BaseFiles(), ElementsAre("2.safetensors", "3.safetensors"));
  SW_ASSERT_OK(Reopen());
  EXPECT_EQ(folder_->LastVersion(), 4);
  EXPECT_EQ(Find("a").device, "cpu");
}

TEST_F(DataFolderTest, AnUnfinishedLoadLeavesNothing) {
  auto writer = folder_->StartVersion(1, kTables, "").value();
  SW_ASSERT_OK(writer->Append(AsBytes("abc")));
  const std::string killed = Snapshot();
  EXPECT_THAT(writer->Finish().status(), StatusIs(StatusCode::kInvalidArgument, HasSubstr("587")));
  writer.reset();
  EXPECT_THAT(BaseFiles(), IsEmpty());
  EXPECT_FALSE(fs::is_empty(killed + "/versions"));
  SW_EXPECT_OK(Check(killed));
  EXPECT_TRUE(fs::is_empty(killed + "/versions"));

  EXPECT_THAT(folder_->StartVersion(2, kTables, "").value()->Append(AsBytes(RandomBytes(591))),
              StatusIs(StatusCode::kInvalidArgument));
  for (const char* name : {"../item.keys", "__metadata__", "\xFF"}) {
    const StoredTable clashing = {.name = name, .format = "float32", .dim = 1, .row_bytes = 4};
    EXPECT_THAT(folder_->StartVersion(++number_, {kTables[1], clashing}, "").status(),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("stored")));
  }
}

TEST_F(DataFolderTest, ReadsLargeVersionsInPieces) {
  const std::vector<StoredTable> tables = {
      {.name = "t", .format = "float32", .rows = 1200, .dim = 1000, .row_bytes = 4000}};
  const std::string base = RandomBytes(size_t{1200} * 4000);
  auto writer = folder_->StartVersion(1, tables, "").value();
  SW_ASSERT_OK(writer->Append(AsBytes(base)));
  SW_ASSERT_OK(folder_->SetModel({"a", "", writer->Finish().value()}));
  writer.reset();
  std::vector<int64_t> rows(1200);
  for (int i = 0; i < 1200; ++i) rows[i] = 1199 - i;
  const Change change = {0, Column::kRows, rows, AsBytes(base)};
  SW_ASSERT_OK(Find("a").serving->Write({&change, 1}, ""));
  expected_["a"] = {{1, tables, base, {}, 1}};
  Apply(change, expected_["a"][0]);
  SW_EXPECT_OK(CloseAndCheck());
}

TEST_F(DataFolderTest, KeepsTheTokensOfTheLatestWrites) {
  SW_ASSERT_OK(Load("a"));
  const std::shared_ptr<StoredVersion> version = Find("a").serving;
  for (const char* token : {"overwritten", "too old", "oldest"}) {
    SW_ASSERT_OK(version->Write({}, token));
  }
  for (int i = 3; i < StoredVersion::kTokensKept; ++i) SW_ASSERT_OK(version->Write({}, ""));
  SW_ASSERT_OK(version->Write({}, "newest"));
  SW_ASSERT_OK(version->Write({}, ""));
  EXPECT_THAT(version->ReadHistory().value().tokens, ElementsAre("oldest", "newest"));
}

TEST_F(DataFolderTest, AFullDiskFailsTheCallAndLosesNothing) {
  int failures = 0;
  for (int round = 0; round < 24; ++round) {
    SW_ASSERT_OK(DoSomething());
    disk_.room = static_cast<int64_t>(random_() % (round % 2 == 0 ? 300 : 3000));
    for (int step = 0; step < 3; ++step) {
      const absl::Status status = DoSomething();
      if (status.ok()) continue;
      ASSERT_THAT(status, StatusIs(StatusCode::kResourceExhausted, HasSubstr("no room")));
      ++failures;
    }
    // It also opens while it is full.
    SW_ASSERT_OK(round % 4 == 0 ? Reopen() : Check(Snapshot())) << "round " << round;
    disk_.room = FailingDisk::kPlenty;
  }
  EXPECT_GT(failures, 24);
  SW_EXPECT_OK(CloseAndCheck());
}

TEST_F(DataFolderTest, ALoadThatJustFailsToFitGivesItsRoomBack) {
  SW_ASSERT_OK(Load("a"));
  disk_.room = static_cast<int64_t>(fs::file_size(path_ + "/versions/1.safetensors")) + 10;
  EXPECT_THAT(Load("a"), StatusIs(StatusCode::kResourceExhausted));
  EXPECT_THAT(BaseFiles(), ElementsAre("1.safetensors"));
}

TEST_F(DataFolderTest, AWriteWhoseSyncFailedIsTakenBack) {
  SW_ASSERT_OK(Load("a"));
  for (int i = 0; i < 20; ++i) SW_ASSERT_OK(Write("a"));
  disk_.failing_syncs = FailingDisk::kPlenty;
  EXPECT_THAT(Write("a"), StatusIs(StatusCode::kInternal, HasSubstr("syncing")));
  EXPECT_THAT(Unload("a"), StatusIs(StatusCode::kInternal));
  disk_.failing_syncs = 0;
  SW_ASSERT_OK(Load("b"));
  SW_EXPECT_OK(Check(Snapshot()));

  disk_.failing_syncs = 1;  // A single failure is got over, and the write counts once.
  SW_EXPECT_OK(Write("a"));
  SW_EXPECT_OK(CloseAndCheck());
}

// Damage is either named, or changes nothing that is read.
TEST_F(DataFolderTest, DamagedFilesAreNamedAndNeverServed) {
  SW_ASSERT_OK(Load("a"));
  for (int start = 0; start < 3; ++start) {
    SW_ASSERT_OK(Reopen());  // The next write moves the log into a table.
    for (int i = 0; i < 3; ++i) SW_ASSERT_OK(Write("a"));
  }
  folder_.reset();
  std::map<std::string, int> noticed;
  for (const auto& file : fs::recursive_directory_iterator(path_)) {
    if (!file.is_regular_file() || file.file_size() == 0) continue;
    const std::string name = file.path().filename();
    for (int attempt = 0; attempt < 9; ++attempt) {
      const std::string copy = Snapshot();
      const fs::path victim = copy / fs::relative(file.path(), path_);
      std::string bytes = FileContents(victim);
      const size_t at = attempt == 1 ? bytes.size() - 1 : random_() % bytes.size();
      if (attempt < 4) bytes.resize(at);
      if (attempt >= 4) bytes[at] = static_cast<char>(bytes[at] ^ 1 << random_() % 8);
      std::ofstream(victim, std::ios::binary) << bytes;
      if (attempt == 0) fs::remove(victim);

      const absl::Status status = Check(copy);
      if (status.ok()) continue;
      ++noticed[name.starts_with("MANIFEST") ? "MANIFEST" : fs::path(name).extension().string()];
      if (name == "FORMAT") {
        EXPECT_THAT(status.message(), HasSubstr(name));
      } else {
        // A file that is gone from the database's list, or from its folder, has no name any more.
        const bool nameless = attempt == 0 && name.ends_with(".log");
        EXPECT_THAT(status, StatusIs(StatusCode::kDataLoss, HasSubstr(nameless ? "db" : name)))
            << name << ", attempt " << attempt;
      }
    }
  }
  EXPECT_EQ(noticed[".safetensors"], 9);
  EXPECT_EQ(noticed[".log"], 9);
  EXPECT_GT(noticed[".sst"], 12);
  EXPECT_GT(noticed["MANIFEST"], 4);
}

TEST_F(DataFolderTest, ALostDatabaseIsNotTakenForAnEmptyOne) {
  SW_ASSERT_OK(Load("a"));
  folder_.reset();
  fs::remove_all(path_ + "/db");
  fs::remove(path_ + "/ACKNOWLEDGED");
  EXPECT_THAT(Reopen(), StatusIs(StatusCode::kDataLoss, HasSubstr("/db")));
  EXPECT_THAT(BaseFiles(), ElementsAre("1.safetensors"));
}

TEST_F(DataFolderTest, RefusesAFolderInUseOfALaterFormatOrOfSomeoneElse) {
  EXPECT_THAT(Check(path_), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("in use")));
  scratch_.Write("some/data/FORMAT", "sidewarp data folder, format 2\n");
  EXPECT_THAT(Reopen(), StatusIs(StatusCode::kFailedPrecondition, HasSubstr("says format 2")));
  EXPECT_THAT(Check(scratch_.PathOf("some")),
              StatusIs(StatusCode::kFailedPrecondition, HasSubstr("holds data but no file")));
  EXPECT_FALSE(fs::exists(scratch_.PathOf("some/LOCK")));
}

TEST_F(DataFolderTest, ABaseIsASafetensorsFile) {
  SW_ASSERT_OK(Load("a"));
  const auto file = SafetensorsFile::Open(path_ + "/versions/1.safetensors");
  SW_ASSERT_OK(file);
  std::vector<std::string> tensors;
  for (const SafetensorsFile::Entry& tensor : file->tensors()) {
    tensors.push_back(absl::StrCat(tensor.name, " ", tensor.type_name, " ", tensor.size));
  }
  EXPECT_THAT(tensors, ::testing::IsSupersetOf({"user float16 400", "../item.keys int64 80",
                                                "../item.moments float32 40"}));
}

// Written from docs/data-folder.md alone. This must keep opening in every release.
TEST_F(DataFolderTest, OpensFormat1) {
  using std::string_literals::operator""s;
  const std::string path = scratch_.PathOf("old");
  fs::create_directories(path + "/versions");
  scratch_.Write("old/FORMAT", "sidewarp data folder, format 1\n");
  scratch_.Write("old/ACKNOWLEDGED", "\2\0\0\0\0\0\0\0\xC4\x48\x50\x1E\0\0\0\0"s);
  scratch_.Write(
      "old/versions/258.safetensors",
      SafetensorsBytes(R"({"t":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]}})", "abcd"));
  rocksdb::Options options;
  options.create_if_missing = true;
  ASSERT_TRUE(
      rocksdb::MergeOperator::CreateFromString({}, "uint64add", &options.merge_operator).ok());
  std::unique_ptr<rocksdb::DB> db;
  ASSERT_TRUE(rocksdb::DB::Open(options, path + "/db", &db).ok());
  const std::string version = "v\0\0\0\0\0\0\1\2"s;
  const std::map<std::string, std::string> records = {
      {"l", "\2\1\0\0\0\0\0\0"s},
      {"mshop", R"({"device":"","serving":258,"previous":0})"},
      {version + "b",
       R"({"file_bytes":68,"crc32c":4155378020,"tables":[{"name":"t","format":"float16",
          "rows":2,"dim":1,"row_bytes":2,"keyed":false,"capacity":0,"in_host_memory":false,
          "cache_rows":0,"has_moments":false}]})"},
      {version + "n", "\1\0\0\0\0\0\0\0"s},
      {version + "t\0\0\0\1"s, "\1\0\0\0\0\0\0\0token"s},
      {version + "x\0\0\0\0\1\0\0\0\0\0\0\0\1"s, "xy"},
      {version + "x\0\0\0\0\2\0\0\0\0\0\0\0\1"s, "mmmm"}};
  for (const auto& [key, value] : records) ASSERT_TRUE(db->Put({}, key, value).ok());
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(db->Merge({}, "c", "\1\0\0\0\0\0\0\0"s).ok());
  db.reset();

  expected_["shop"] = {{258,
                        {{.name = "t", .format = "float16", .rows = 2, .dim = 1, .row_bytes = 2}},
                        "abcd",
                        {{{0, Column::kRows, 1}, "xy"}, {{0, Column::kMoments, 1}, "mmmm"}},
                        1,
                        {"token"}}};
  SW_EXPECT_OK(Check(path));
}

}  // namespace
}  // namespace sidewarp::server::storage
