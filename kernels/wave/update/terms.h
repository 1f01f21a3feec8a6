// The kernels before an update's sort, and the one after its step.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_TERMS_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_TERMS_H_

#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"
#include "kernels/wave/update/plan.h"

namespace sidewarp::kernels::wave::update {

// The bag of the feature's id `index` if all bags are equally long, or else one near it.
SW_WAVE_FN uint32_t GuessBag(const FeaturePlan& feature, int index) {
  const auto bag = static_cast<uint32_t>((static_cast<float>(index) + 0.5F) * feature.bags_per_id);
  return bag < feature.last_bag ? bag : feature.last_bag;
}

// Below 0 if the feature's id `index` is before the bag, 0 if it is inside, and otherwise above 0.
SW_WAVE_FN int CompareToBag(const Arguments& arguments, const FeaturePlan& feature, int index,
                            uint32_t bag) {
  const int64_t* const bounds = arguments.offsets + feature.first_bag + bag;
  const int64_t position = feature.first_id + index;
  return (position >= bounds[1] ? 1 : 0) - (position < bounds[0] ? 1 : 0);
}

// The bag of the feature's id `index`, given how it compares to the guess.
SW_WAVE_FN uint32_t FindBag(const Arguments& arguments, const FeaturePlan& feature, int index,
                            int side) {
  uint32_t low = 0;
  uint32_t high = feature.last_bag;
  uint32_t bag = GuessBag(feature, index);
  while (side != 0) {
    if (side < 0) high = bag - 1;
    if (side > 0) low = bag + 1;
    bag = low + (high - low) / 2;
    side = CompareToBag(arguments, feature, index, bag);
  }
  return bag;
}

// The whole wave calls it. Positions rise with the lanes.
SW_WAVE_FN void CountMissing(bool bad, bool unknown, int64_t position, LookupReport& report) {
  if (const uint64_t votes = Ballot(bad); votes != 0 && LaneIndex() == LowestOne(votes)) {
    AtomicMin(&report.bad.first_position, position);
    AtomicAdd(&report.bad.count, CountOnes(votes));
  }
  if (const uint64_t votes = Ballot(unknown); votes != 0 && LaneIndex() == 0) {
    AtomicAdd(&report.unknown_ids, CountOnes(votes));
  }
}

// A thread for each term, whatever the lengths of the bags.
SW_WAVE_FN void ListTerms(const Arguments& arguments) {
  const FeaturePlan feature =
      arguments.features[FindOwner(arguments.features, arguments.feature_count, BlockIndex())];
  const bool scaled = arguments.findings->scaled;
  const bool keyed = feature.keys.slots != nullptr;
  const int first = (BlockIndex() - feature.first_block) * kListedTerms + ThreadIndex();
  const auto index_of = [&](int term) { return feature.shared ? term % feature.id_count : term; };

  const bool searches = feature.pooling != Pooling::kNone && !feature.shared;

  // All the loads that depend on no other are started first.
  constexpr int kTurns = kListedTerms / kThreads;
  int64_t ids[kTurns] = {};
  int sides[kTurns] = {};
  const auto index_at = [&](int turn) {
    const int term = first + turn * kThreads;
    return index_of(term < feature.term_count ? term : feature.term_count - 1);
  };
  const auto load_ids = [&]<class Id>(const volatile Id* all) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) ids[turn] = all[feature.first_id + index_at(turn)];
    if (!searches) return;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int index = index_at(turn);
      sides[turn] = CompareToBag(arguments, feature, index, GuessBag(feature, index));
    }
  };
  if (arguments.wide_ids) load_ids(static_cast<const volatile int64_t*>(arguments.ids));
  if (!arguments.wide_ids) load_ids(static_cast<const volatile int32_t*>(arguments.ids));

#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const int term = first + turn * kThreads;
    bool missing = false;
    if (term < feature.term_count) {
      const int index = index_of(term);
      int64_t row = feature.row_count;
      if (!arguments.has_padding || ids[turn] != arguments.padding_id) {
        const int64_t found = keyed ? FindKey(feature.keys, ids[turn]).row : ids[turn];
        if (found >= 0 && found < row) row = found;
        missing = row == feature.row_count && term == index;  // Once, even if it is shared.
      }
      uint32_t sample = index;
      if (searches) {
        sample = FindBag(arguments, feature, index, sides[turn]);
      } else if (feature.pooling != Pooling::kNone) {
        sample = term / feature.id_count;
      }
      const uint32_t grad = feature.first_grad + sample * feature.grad_stride;
      const int number = feature.first_term + term;
      arguments.buffers[feature.buffer][number] = {static_cast<uint32_t>(row),
                                                   scaled ? number : grad};
      if (scaled) {
        const float* const weights = arguments.weights;
        arguments.terms[number] = {grad, weights ? weights[feature.first_id + index] : 1};
      }
    }
    if (Ballot(missing) == 0) continue;
    CountMissing(missing && !keyed, missing && keyed, feature.first_id + term,
                 arguments.counters->findings.report);
  }
}

// Divides the scales of a mean by their bag's number of rows. On the grid of ListTerms, a wave
// takes the samples whose first terms it has.
SW_WAVE_FN void DivideMeans(const Arguments& arguments) {
  const FeaturePlan feature =
      arguments.features[FindOwner(arguments.features, arguments.feature_count, BlockIndex())];
  if (feature.pooling != Pooling::kMean) return;
  const RowTerm* const listed = arguments.buffers[feature.buffer] + feature.first_term;
  const auto kept = [&](int term) { return listed[term].row < feature.row_count ? 1 : 0; };
  Term* const terms = arguments.terms + feature.first_term;

  const int first = (BlockIndex() - feature.first_block) * kListedTerms + ThreadIndex();
  for (int turn = 0; turn < kListedTerms / kThreads; ++turn) {
    const int term = first + turn * kThreads;
    int begin = -1;
    int end = -1;
    if (term < feature.term_count && feature.shared) {
      begin = term - term % feature.id_count;
      end = begin + feature.id_count;
    } else if (term < feature.term_count) {
      const int side = CompareToBag(arguments, feature, term, GuessBag(feature, term));
      const int64_t* bag =
          arguments.offsets + feature.first_bag + FindBag(arguments, feature, term, side);
      begin = static_cast<int>(bag[0] - feature.first_id);
      end = static_cast<int>(bag[1] - feature.first_id);
    }
    // Each lane of a short bag counts for itself. The wave goes through a long one together.
    const bool is_long = end - begin > kWaveSize;
    if (!is_long && begin >= 0) {
      int rows = 0;
      for (int i = begin; i < end; ++i) rows += kept(i);
      if (rows > 0) terms[term].scale /= static_cast<float>(rows);
    }
    const uint64_t starts = Ballot(is_long && term == begin);  // At most one lane.
    if (starts == 0) continue;
    begin = Shuffle(begin, LowestOne(starts));
    end = Shuffle(end, LowestOne(starts));
    int rows = 0;
    for (int i = begin + LaneIndex(); i < end; i += kWaveSize) {
      rows += kept(i);
    }
    for (int gap = 1; gap < kWaveSize; gap *= 2) rows += Shuffle(rows, LaneIndex() ^ gap);
    for (int i = begin + LaneIndex(); i < end && rows > 0; i += kWaveSize) {
      terms[i].scale /= static_cast<float>(rows);
    }
  }
}

// One block hands on what the others counted.
SW_WAVE_FN void Report(const Arguments& arguments) {
  if (ThreadIndex() == 0) {
    *arguments.report = arguments.findings->report;
    if (arguments.findings != arguments.kept_findings) {
      *arguments.kept_findings = *arguments.findings;
    }
  }
  for (int i = ThreadIndex(); i < arguments.table_count; i += kThreads) {
    const TablePlan& table = arguments.tables[i];
    if (table.staged.count != nullptr) {
      *table.staged.count = static_cast<int64_t>(table.staged_count);
    }
  }
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_TERMS_H_
