#include <cmath>
#include <limits>
#include <numeric>

#include "gmock/gmock.h"
#include "sidewarp/narrow_float.h"
#include "tests/kernels/lookup/lookup_fixture.h"
#include "tests/kernels/lookup/random_cases.h"

namespace sidewarp::testing {
namespace {

using kernels::Pooling;
using ::testing::ElementsAre;
using ::testing::IsNan;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

class LookupTest : public LookupFixture {
 protected:
  std::shared_ptr<const Table> OneFiveNine() { return MakeTable({}, {{1, 5, 9}}); }

  std::shared_ptr<const Table> RandomTable(const TableOptions& options, size_t rows) {
    return MakeTable(options, random_.Floats(rows * options.dim));
  }

  // Every format, at dims on both sides of each vector's and wave's width, and tables with no rows.
  // Some are keyed, and some are in host memory.
  std::vector<std::shared_ptr<const Table>> AssortedTables() {
    std::vector tables = {RandomTable({.dim = 16}, 0), RandomTable({.keys = random_.Keys(0)}, 0)};
    for (const RowFormat format : kRowFormats) {
      for (const int dim : {1, 2, 3, 4, 8, 12, 16, 24, 33, 50, 64, 100, 128, 136, 256, 301, 528}) {
        const int64_t rows = random_.Between(1, 200);
        TableOptions options = {format, dim};
        if (random_.Between(0, 3) == 0) options.keys = random_.Keys(rows);
        options.in_host_memory = random_.Between(0, 7) == 0;
        if (options.in_host_memory) options.cached_rows = random_.Between(0, 2) * 40;
        tables.push_back(RandomTable(options, rows));
      }
    }
    return tables;
  }

  std::vector<float> Values(const LookupCase& lookup) {
    return DecodeFloats(Launch(lookup).out, lookup.out_dtype);
  }

  // Checks every lookup of a fused launch, and that every `step`th has the same bits when alone.
  void CheckFused(std::span<const LookupCase> lookups, size_t step = 1) {
    const std::vector<LookupResult> fused = Launch(lookups);
    for (size_t i = 0; i < lookups.size() && !HasFailure(); ++i) {
      SCOPED_TRACE(::testing::Message() << "lookup " << i << " of " << lookups.size());
      ExpectCorrect(lookups[i], fused[i]);
      if (i % step != 0) continue;
      LookupCase moved = lookups[i];
      moved.in_host_memory = !moved.in_host_memory;
      const LookupResult alone = Launch(moved);
      EXPECT_TRUE(alone.out == fused[i].out) << "the bits differ when it runs alone";
      EXPECT_EQ(alone.report.bad.count, fused[i].report.bad.count);
      EXPECT_EQ(alone.report.bad.first_position, fused[i].report.bad.first_position);
      EXPECT_EQ(alone.report.unknown_ids, fused[i].report.unknown_ids);
    }
  }

  RandomCases random_{/*seed=*/1};
};

TEST_P(LookupTest, TwoFeaturesShareATableAndPoolDifferently) {
  const auto w = OneFiveNine();
  EXPECT_THAT(Values({.features = {{w, Pooling::kSum}, {w, Pooling::kMean}, {w, Pooling::kMax}},
                      .ids = {0, 2, 0, 2, 0, 2},
                      .lengths = {2, 2, 2}}),
              ElementsAre(10, 5, 9));
}

TEST_P(LookupTest, ABagWithNoRowsGivesZeros) {
  const auto w = OneFiveNine();
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean, Pooling::kMax}) {
    EXPECT_THAT(
        Values({.features = {{w, pooling}}, .ids = {1, 0}, .lengths = {0, 1, 1}, .padding_id = 0}),
        ElementsAre(0, 5, 0));
    EXPECT_THAT(Values({.features = {{w, pooling}}, .lengths = {0}}), ElementsAre(0));
  }
}

TEST_P(LookupTest, PaddingIsSkippedAndStaysOutOfTheMean) {
  const auto w = OneFiveNine();
  EXPECT_THAT(
      Values(
          {.features = {{w, Pooling::kMean}}, .ids = {0, 1, 2}, .lengths = {3}, .padding_id = 1}),
      ElementsAre(5));
  EXPECT_THAT(
      Values({.features = {{w}}, .ids = {0, -1, 2, 1}, .lengths = {3, 1}, .padding_id = -1}),
      ElementsAre(10, 5));
}

TEST_P(LookupTest, PaddingIsComparedInSixtyFourBits) {
  EXPECT_THAT(Values({.features = {{OneFiveNine()}},
                      .ids = {1},
                      .lengths = {1},
                      .padding_id = (int64_t{1} << 32) + 1,
                      .id_dtype = DType::kInt32}),
              ElementsAre(5));
}

TEST_P(LookupTest, BadIdsAreReportedToTheirOwnLookupAndLeftOut) {
  const std::vector<Feature> mean = {{OneFiveNine(), Pooling::kMean}};
  const LookupCase good = {.features = mean, .ids = {1}, .lengths = {1}};
  const LookupCase bad = {.features = mean, .ids = {0, 2, 3, 1, -1}, .lengths = {3, 2}};
  const std::vector<LookupResult> results = Launch({{good, bad, good}});
  EXPECT_THAT(DecodeFloats(results[1].out, DType::kFloat32), ElementsAre(5, 5));
  EXPECT_EQ(results[1].report.bad.count, 2);
  EXPECT_EQ(results[1].report.bad.first_position, 2);
  ExpectCorrect(good, results[0]);
  ExpectCorrect(good, results[2]);
  ExpectCorrect(good, Launch(good));
}

TEST_P(LookupTest, NansAndInfinitiesReachOnlyTheBagsThatNameThem) {
  for (const DType dtype : kFloatTypes) {
    const auto w = MakeTable({*RowFormatOf(dtype)}, {{std::nanf(""), -3, -kInfinity, 2}});
    LookupCase lookup = {.features = {{w, Pooling::kMax}},
                         .ids = {0, 3, 3, 0, 2, 1, 7, 2},
                         .lengths = {2, 2, 1, 3},
                         .out_dtype = dtype};
    EXPECT_THAT(Values(lookup), ElementsAre(IsNan(), IsNan(), -kInfinity, -3));
    lookup.features[0].pooling = Pooling::kSum;
    lookup.padding_id = 2;
    lookup.weights = {1, 1, 1, 0, std::nanf(""), 2, kInfinity, kInfinity};
    EXPECT_THAT(Values(lookup), ElementsAre(IsNan(), IsNan(), 0, -6));
  }
}

TEST_P(LookupTest, WithoutPoolingEachIdGivesItsRow) {
  const auto pairs = MakeTable({.dim = 2}, {{1, 2, 3, 4}});
  const LookupCase lookup = {
      .features = {{OneFiveNine(), Pooling::kNone}, {pairs, Pooling::kNone, /*shared=*/true}},
      .ids = {2, -1, 0, 1, 5, 0},
      .lengths = {0, 3, 3},
      .weights = {1, 1, 1, 10, 1, 1},
      .padding_id = -1};
  EXPECT_THAT(Values(lookup), ElementsAre(9, 0, 1, 30, 40, 0, 0, 1, 2));
}

TEST_P(LookupTest, ASharedFeatureHasOneBagAndCountsItsBadIdsOnce) {
  const auto w = OneFiveNine();
  LookupCase lookup = {.features = {{w, Pooling::kMean, /*shared=*/true}, {w}},
                       .ids = {1, 7, 2, 0, 1, 2},
                       .lengths = {3, 1, 1, 1}};
  EXPECT_THAT(Values(lookup), ElementsAre(7, 1, 7, 5, 7, 9));
  lookup.lengths.resize(5000);
  const LookupResult result = Launch(lookup);
  EXPECT_EQ(result.report.bad.count, 1);
  ExpectCorrect(lookup, result);
}

TEST_P(LookupTest, AnyInt64IsAKeyAndUnknownOnesAreCountedAndLeftOut) {
  constexpr int64_t kLow = std::numeric_limits<int64_t>::min();
  const auto w = MakeTable({.keys = {{-1, 0, kLow}}}, {{1, 5, 9}});
  const LookupResult result = Launch({.features = {{w, Pooling::kMean}},
                                      .ids = {-1, kLow, 1, 0, kLow + 1, 2},
                                      .lengths = {1, 3, 1, 1},
                                      .padding_id = 2});
  EXPECT_THAT(DecodeFloats(result.out, DType::kFloat32), ElementsAre(1, 7, 0, 0));
  EXPECT_EQ(result.report.unknown_ids, 2);
  EXPECT_EQ(result.report.bad.count, 0);
}

TEST_P(LookupTest, EveryTableWithEveryPooling) {
  for (const auto& table : AssortedTables()) {
    const std::vector<Feature> pooled = {{table}, {table, Pooling::kMean}, {table, Pooling::kMax}};
    CheckFused({{random_.Lookup(pooled, /*batch=*/6, /*longest=*/100),
                 random_.Lookup({{table, Pooling::kNone}}, /*batch=*/6, /*longest=*/20)}},
               /*step=*/2);
  }
}

// Single ids, and lengths on both sides of what a GPU leaves to one group and holds at a time.
TEST_P(LookupTest, BagsOfOneLengthOrNearlySo) {
  const auto tables = AssortedTables();
  for (const int64_t length : {1, 2, 20, 96, 128, 129, 193}) {
    LookupCase alike = {.features = {{tables[random_.Between(2, std::ssize(tables) - 1)]},
                                     {RandomTable({RowFormat::kFloat16, 8}, 50), Pooling::kMean}},
                        .lengths = std::vector<int64_t>(600, length),
                        .out_dtype = kFloatTypes[length % 3]};
    for (const Feature& feature : alike.features) {
      for (int64_t i = 0; i < alike.batch() * length; ++i) {
        alike.ids.push_back(random_.GoodId(*feature.table, alike.id_dtype));
      }
    }
    LookupCase nearly = alike;
    for (const int first_bag : {0, 300}) {
      --nearly.lengths[first_bag + 7];
      nearly.lengths[first_bag + 140] += 2;
      --nearly.lengths[first_bag + 149];
    }
    CheckFused({{alike, nearly}});
    CheckFused({{nearly, alike}});
  }
}

TEST_P(LookupTest, RandomFusedLookupsMatchTheReferenceAndTheirSoloBits) {
  const auto tables = AssortedTables();
  for (int round = 0; round < 60 && !HasFailure(); ++round) {
    SCOPED_TRACE(::testing::Message() << "round " << round);
    std::vector<LookupCase> lookups(random_.Between(1, 6));
    for (LookupCase& lookup : lookups) {
      const int64_t batch = random_.Between(1, 1 << random_.Between(0, 6));
      lookup = random_.Lookup(random_.Features(tables, 1 + round % 8), batch, /*longest=*/300);
    }
    CheckFused(lookups);
  }
}

TEST_P(LookupTest, LargeBatchesAndLongBags) {
  for (const auto& table : AssortedTables()) {
    if (table->view.dim > 128 || random_.Between(0, 7) != 0) continue;
    CheckFused({{random_.Lookup(random_.Features({{table}}, 3), /*batch=*/3001, /*longest=*/3),
                 random_.Lookup(random_.Features({{table}}, 2), /*batch=*/40, /*longest=*/3000)}});
  }
}

TEST_P(LookupTest, ASamplesBitsDoNotDependOnTheRestOfItsBatch) {
  for (const auto& table : AssortedTables()) {
    if (random_.Between(0, 2) != 0) continue;
    const LookupCase all = random_.Lookup({{table}}, /*batch=*/70, /*longest=*/600);
    LookupCase first = all;
    first.lengths.resize(5);
    first.ids.resize(std::reduce(first.lengths.begin(), first.lengths.end()));
    if (!first.weights.empty()) first.weights.resize(first.ids.size());
    const std::vector<std::byte> few = Launch(first).out;
    EXPECT_TRUE(std::equal(few.begin(), few.end(), Launch(all).out.begin()))
        << "dim " << table->view.dim;
  }
}

TEST_P(LookupTest, ManySmallLookupsShareALaunch) {
  const auto tables = AssortedTables();
  const std::vector<Feature> lists[] = {random_.Features(tables, 26), random_.Features(tables, 26),
                                        random_.Features(tables, 1)};
  for (const size_t count : {2, 7, 30, 300}) {
    std::vector<LookupCase> lookups(count);
    for (LookupCase& lookup : lookups) {
      lookup = random_.Lookup(lists[random_.Between(0, 2)], random_.Between(1, 2), /*longest=*/20);
    }
    CheckFused(lookups, /*step=*/11);
  }
}

TEST_P(LookupTest, ThousandsOfFeatures) {
  const auto features = random_.Features(AssortedTables(), 2500);
  CheckFused({{random_.Lookup(features, /*batch=*/1, /*longest=*/3),
               random_.Lookup(features, /*batch=*/5, /*longest=*/3)}});
}

TEST_P(LookupTest, EveryRowIsWholeAtDim1280AndBatch4096) {
  const LookupCase lookup = random_.Lookup({{RandomTable({RowFormat::kFloat16, 1280}, 50)}},
                                           /*batch=*/4096, /*longest=*/3);
  ExpectCorrect(lookup, Launch(lookup));
}

TEST_P(LookupTest, TheLastRowOfATableOfMoreThanTwoToThe32ElementsIsThatRow) {
  constexpr int64_t kElements = int64_t{1} << 32;
  if (!device().info().is_host && device().info().free_memory_bytes < 5 * kElements) {
    GTEST_SKIP() << "skipped: it needs 20 GiB of device memory";
  }
  for (const int dim : {1, 128}) {
    const std::vector<float> row = random_.Floats(dim);
    const auto table =
        MakeTable({RowFormat::kFloat16, dim, /*unwritten_rows=*/kElements / dim}, row);
    EXPECT_EQ(Values({.features = {{table}},
                      .ids = {table->view.row_count - 1},
                      .lengths = {1},
                      .id_dtype = dim == 1 ? DType::kInt64 : DType::kInt32}),
              table->values);
  }
}

SW_INSTANTIATE_ON_DEVICES(LookupTest);
SW_INSTANTIATE_ON_AMD_EMULATOR(LookupTest);

}  // namespace
}  // namespace sidewarp::testing
