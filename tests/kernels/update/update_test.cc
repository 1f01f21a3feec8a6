#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/kernels/update/update_fixture.h"
#include "tests/support/status_matchers.h"

namespace sidewarp::kernels::update_test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// One feature of table 0, with a bag for each id.
UpdateCase OneIdEach(std::vector<int64_t> ids, std::vector<float> grads) {
  UpdateCase update = {.features = {{}}, .batch = std::ssize(ids)};
  update.offsets.resize(ids.size() + 1);
  std::iota(update.offsets.begin(), update.offsets.end(), 0);
  update.ids = std::move(ids);
  update.grads = std::move(grads);
  return update;
}

class UpdateTest : public WritesTest {
 protected:
  Tables Step(const Tables& tables, const UpdateCase& update) {
    const PlacedTables placed = Place(tables);
    const UpdateProblem problem = Prepare(placed, update);
    Run({problem});
    report_ = *problem.lookup.report;
    return ReadBack(placed);
  }

  void StepAndCheck(const Tables& tables, const UpdateCase& update) {
    const Tables after = Step(tables, update);
    ExpectStep(tables, update, after, report_);
  }

  // Calls `check` with seeded tables and an update of them.
  template <class Check>
  void ForRandomCases(int first_seed, int count, Check check) {
    for (int seed = first_seed; seed < first_seed + count; ++seed) {
      SCOPED_TRACE(::testing::Message() << "seed " << seed);
      random_.seed(seed);
      const Tables tables = RandomTables(random_);
      check(tables, RandomUpdate(tables, seed % 4 == 0 ? 30 : 1500, random_));
      if (HasFailure()) return;
    }
  }

  std::mt19937 random_;
  LookupReport report_;
};

TEST_P(UpdateTest, StepsARowOnceWithTheSumOfItsGradients) {
  const Tables tables = {MakeTable(RowFormat::kFloat32, 2, {1, 1, 2, 2, 3, 3})};
  UpdateCase update = OneIdEach({2, 0, 2}, {1, 3, -2, 2, 0, 4});
  update.learning_rate = 5;
  update.epsilon = 0;
  const TableState adagrad = Step(tables, update)[0];
  EXPECT_THAT(adagrad.moments, ElementsAre(4, 0, 25));
  EXPECT_THAT(adagrad.Values(), ElementsAre(6, -4, 2, 2, 2, -4));

  update.optimizer = Optimizer::kSgd;
  const TableState sgd = Step(tables, update)[0];
  EXPECT_THAT(sgd.moments, ElementsAre(0, 0, 0));
  EXPECT_THAT(sgd.Values(), ElementsAre(11, -9, 2, 2, -2, -32));
}

TEST_P(UpdateTest, MatchesTheReference) {
  ForRandomCases(0, 120, [&](const Tables& tables, const UpdateCase& update) {
    StepAndCheck(tables, update);
  });
}

TEST_P(UpdateTest, RunsOfEveryLengthAroundTheLimits) {
  std::vector<int64_t> ids;
  int64_t row = 0;
  for (const int length : {1, 31, 32, 33, 1, 32, 63, 64, 65, 255, 256, 257, 257, 512, 513, 9000}) {
    ids.insert(ids.end(), length, row++);
  }
  std::ranges::shuffle(ids, random_);
  for (const int dim : {5, 64}) {
    const auto count = static_cast<int>(ids.size());
    StepAndCheck({RandomTable(RowFormat::kFloat32, dim, static_cast<int>(row), random_)},
                 OneIdEach(ids, RandomTable(RowFormat::kFloat32, dim, count, random_).Values()));
  }
}

TEST_P(UpdateTest, ManyIdsAndManyTables) {
  Tables tables;
  for (int i = 0; i < 140; ++i) {
    tables.push_back(RandomTable(RowFormat::kFloat16, 8, i == 70 ? 70'000 : 10, random_));
  }
  UpdateCase update = {.batch = 50};
  for (size_t table = 0; table < tables.size(); ++table) {
    update.features.push_back({table});
    const int length = table == 70 ? (slow() ? 100 : 4000) : static_cast<int>(table % 2);
    for (int bag = 0; bag < update.batch; ++bag) {
      for (int i = 0; i < length; ++i) {
        update.ids.push_back(static_cast<int64_t>(random_() % tables[table].rows()));
      }
      update.offsets.push_back(std::ssize(update.ids));
    }
  }
  update.grads = RandomTable(RowFormat::kFloat32, 140 * 8, 50, random_).Values();
  StepAndCheck(tables, update);
}

// The sort takes a pass for each byte of a table's number of rows, and tiles of 4,096 terms.
TEST_P(UpdateTest, TablesOfEverySizeWithIdsForOneTileAndMore) {
  Tables tables;
  UpdateCase update = {.batch = 1};
  for (const auto& [rows, ids] : {std::pair(255, 4097),
                                  {256, 4096},
                                  {256, 8192},
                                  {0, 5000},
                                  {65'535, 0},
                                  {65'536, 9000},
                                  {65'536, 300},
                                  {1000, 40'000}}) {
    update.features.push_back({tables.size(), Pooling::kNone});
    tables.push_back(RandomTable(RowFormat::kFloat32, 1, rows, random_));
    for (int i = 0; i < ids; ++i) {
      update.ids.push_back(
          static_cast<int64_t>(i % 50 == 0 ? rows - i % 3 : random_() % (rows + 1)));
    }
    update.offsets.push_back(std::ssize(update.ids));
  }
  const auto count = static_cast<int>(update.ids.size());
  update.grads = RandomTable(RowFormat::kFloat32, 1, count, random_).Values();
  StepAndCheck(tables, update);
}

TEST_P(UpdateTest, ABadIdChangesNothingAndNoIdsAreNoError) {
  const Tables tables = {RandomTable(RowFormat::kFloat16, 1, 4, random_)};
  std::vector<int64_t> ids(700, 1);
  ids[650] = int64_t{1} << 32;
  ids[699] = 4;
  UpdateCase update = OneIdEach(ids, std::vector<float>(700, 1));
  update.skip_bad_ids = false;
  EXPECT_TRUE(Step(tables, update) == tables);
  EXPECT_EQ(report_.bad.first_position, 650);
  EXPECT_EQ(report_.bad.count, 2);

  EXPECT_TRUE(Step(tables, OneIdEach({}, {})) == tables);
  EXPECT_EQ(report_.bad.count, 0);
}

TEST_P(UpdateTest, ProblemsOfOneLaunchAreStepsInOrder) {
  ForRandomCases(200, 12, [&](const Tables& tables, const UpdateCase& first) {
    UpdateCase second = RandomUpdate(tables, 600, random_);
    second.skip_bad_ids = false;
    const UpdateCase third = RandomUpdate(tables, 600, random_);
    const PlacedTables placed = Place(tables);
    Run({Prepare(placed, first), Prepare(placed, second), Prepare(placed, third)});
    EXPECT_TRUE(ReadBack(placed) == Step(Step(Step(tables, first), second), third));
  });
}

TEST_P(UpdateTest, AKeptSortNeedsOnlyTheGradients) {
  ForRandomCases(300, 16, [&](const Tables& tables, UpdateCase update) {
    update.skip_bad_ids = update.seed % 4 != 0;
    const PlacedTables placed = Place(tables);
    const UpdateProblem whole = Prepare(placed, update);
    Run({{.lookup = whole.lookup,
          .step = false,
          .sorted = whole.sorted,
          .scratch = whole.scratch}});
    EXPECT_TRUE(ReadBack(placed) == tables);

    UpdateProblem step = Prepare(placed, update);
    step.sort = false;
    step.sorted = whole.sorted;
    step.lookup.ids = step.lookup.weights = nullptr;
    step.lookup.offsets = nullptr;
    Run({step});
    EXPECT_TRUE(ReadBack(placed) == Step(tables, update));
    EXPECT_EQ(step.lookup.report->bad.count, report_.bad.count);
    EXPECT_EQ(step.lookup.report->unknown_ids, report_.unknown_ids);
  });
}

TEST_P(UpdateTest, StagedRowsLeaveTheTableAloneUntilTheyAreWritten) {
  ForRandomCases(400, 24, [&](const Tables& tables, UpdateCase update) {
    update.skip_bad_ids = update.seed % 4 != 0;
    const PlacedTables placed = Place(tables);
    UpdateProblem problem = Prepare(placed, update);
    std::vector<RowsProblem> writes = Stage(problem, update);
    Run({problem});
    EXPECT_TRUE(ReadBack(placed) == tables);

    for (RowsProblem& write : writes) {
      const int64_t count = *std::ranges::find(problem.targets, write.rows, [](const auto& target) {
                               return target.staged.rows;
                             })->staged.count;
      ASSERT_TRUE(count >= 0 && count <= write.count) << count;
      write.count = count;
    }
    RunRows(writes);
    EXPECT_TRUE(ReadBack(placed) == Step(tables, update));
  });
}

TEST_P(UpdateTest, RoundsAtRandomWithoutBias) {
  constexpr int kSide = 128;
  struct Around {
    RowFormat format;
    float value;
    float gap;
  };
  std::vector<int64_t> ids(kSide);
  std::iota(ids.begin(), ids.end(), 0);
  for (const auto& [format, value, gap] :
       {Around{RowFormat::kFloat16, 1, 0x1p-10F}, Around{RowFormat::kFloat16, -0x1p-22F, -0x1p-24F},
        Around{RowFormat::kBFloat16, -4, -0x1p-5F}}) {
    const Tables tables = {MakeTable(format, kSide, std::vector(size_t{kSide} * kSide, value))};
    UpdateCase update = OneIdEach(ids, std::vector(size_t{kSide} * kSide, -gap));
    update.optimizer = Optimizer::kSgd;
    update.learning_rate = 0.25F;
    const std::vector<float> first = Step(tables, update)[0].Values();
    ++update.seed;
    const std::vector<float> second = Step(tables, update)[0].Values();

    // The share of elements that moved here and also, further on, in `other`.
    const auto moved_in_both = [&](const std::vector<float>& other, size_t further) {
      double count = 0;
      for (size_t i = 0; i < first.size(); ++i) {
        if (first[i] == value + gap && other[(i + further) % other.size()] == value + gap) ++count;
      }
      return count / static_cast<double>(first.size());
    };
    EXPECT_THAT(first, ::testing::Each(::testing::AnyOf(value, value + gap)));
    EXPECT_NEAR(moved_in_both(first, 0), 1.0 / 4, 0.015);
    for (const int further : {1, 2, 8, kSide}) {
      EXPECT_NEAR(moved_in_both(first, further), 1.0 / 16, 0.01) << further;
    }
    EXPECT_NEAR(moved_in_both(second, 0), 1.0 / 16, 0.01);
  }
}

TEST_P(UpdateTest, ZerosNansAndOverflowsStayInTheirRows) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const RowFormat format : {RowFormat::kFloat32, RowFormat::kFloat16, RowFormat::kBFloat16}) {
    const Tables tables = {MakeTable(format, 1, {0.5, 1, 2, kInfinity})};
    UpdateCase update = OneIdEach({0, 1, -1, 2, 3}, {0, NAN, NAN, 4, 1});
    update.learning_rate = 1;
    update.epsilon = 0;
    EXPECT_THAT(Step(tables, update)[0].Values(),
                ElementsAre(0.5, ::testing::IsNan(), 1, kInfinity));
  }
  UpdateCase update = OneIdEach({0}, {1e7});
  update.optimizer = Optimizer::kSgd;
  EXPECT_THAT(Step({MakeTable(RowFormat::kFloat16, 1, {1})}, update)[0].Values(),
              ElementsAre(-kInfinity));
}

TEST_P(UpdateTest, RefusesWhatItCannotDo) {
  const std::vector<int64_t> offsets = {0, 2000};
  const auto check = [&](const LookupFeature& feature, int64_t batch) {
    return update_kernel().Check(
        {.lookup = {.features = {&feature, 1}, .batch = batch, .host_offsets = offsets}});
  };
  const auto refused = [](const char* text) {
    return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(text));
  };
  EXPECT_THAT(check({{.dim = 8, .format = RowFormat::kInt4}}, 1), refused("feature 0 is int4"));
  EXPECT_THAT(check({{.dim = 8, .format = RowFormat::kFloat8E4M3}}, 1), refused("is float8"));
  EXPECT_THAT(check({{.dim = 8}, Pooling::kMax}, 1), refused("is max"));
  EXPECT_THAT(check({{.row_count = int64_t{1} << 32, .dim = 1}}, 1), refused("4294967296 rows"));
  EXPECT_THAT(check({{.dim = 1}, Pooling::kSum, true}, 1'000'000), refused("come to 2000000000"));
  EXPECT_THAT(check({{.dim = 1 << 20}, Pooling::kSum, true}, 4096), refused("grads"));
}

SW_INSTANTIATE_ON(UpdateTest, "cpu", "cuda", "emulated");

}  // namespace
}  // namespace sidewarp::kernels::update_test
