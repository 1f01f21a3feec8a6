// The kernels before an update's sort, and the one after its step.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_TERMS_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_TERMS_H_

#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"
#include "kernels/wave/update/plan.h"

namespace sidewarp::kernels::wave::update {

// The bag of the feature's id `index`.
SW_WAVE_FN int64_t BagOf(const Arguments& arguments, const FeaturePlan& feature, int index) {
  const int64_t* const offsets = arguments.offsets + feature.first_bag;
  const int64_t position = feature.first_id + index;
  int64_t low = 0;
  int64_t high = feature.bag_count - 1;
  // The first guess is right if all bags are equally long.
  const float share = (static_cast<float>(index) + 0.5F) / static_cast<float>(feature.id_count);
  auto bag = static_cast<int64_t>(share * static_cast<float>(feature.bag_count));
  for (bag = bag < high ? bag : high; low < high; bag = (low + high) / 2) {
    const int64_t begin = offsets[bag];
    const int64_t end = offsets[bag + 1];
    if (position < end) high = position < begin ? bag - 1 : bag;
    if (position >= begin) low = position >= end ? bag + 1 : bag;
  }
  return low;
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

  constexpr int kTurns = kListedTerms / kThreads;
  int64_t ids[kTurns] = {};
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (first + turn * kThreads >= feature.term_count) break;
    const int64_t position = feature.first_id + index_of(first + turn * kThreads);
    ids[turn] = arguments.wide_ids ? static_cast<const volatile int64_t*>(arguments.ids)[position]
                                   : static_cast<const volatile int32_t*>(arguments.ids)[position];
  }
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
      int64_t sample = index;
      if (feature.pooling != Pooling::kNone) {
        sample = feature.shared ? term / feature.id_count : BagOf(arguments, feature, index);
      }
      const uint32_t grad =
          feature.first_grad + static_cast<uint32_t>(sample) * feature.grad_stride;
      const int number = feature.first_term + term;
      arguments.keys[number] = feature.first_key + static_cast<uint32_t>(row);
      arguments.values[number] = scaled ? number : grad;
      if (scaled) {
        const float* const weights = arguments.weights;
        arguments.terms[number] = {grad, weights ? weights[feature.first_id + index] : 1};
      }
    }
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
  const auto skipped_key = static_cast<uint32_t>(feature.first_key + feature.row_count);
  const uint32_t* const keys = arguments.keys + feature.first_term;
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
      const int64_t* bag = arguments.offsets + feature.first_bag + BagOf(arguments, feature, term);
      begin = static_cast<int>(bag[0] - feature.first_id);
      end = static_cast<int>(bag[1] - feature.first_id);
    }
    // Each lane of a short bag counts for itself. The wave goes through a long one together.
    const bool is_long = end - begin > kWaveSize;
    if (!is_long && begin >= 0) {
      int rows = 0;
      for (int i = begin; i < end; ++i) rows += keys[i] != skipped_key ? 1 : 0;
      if (rows > 0) terms[term].scale /= static_cast<float>(rows);
    }
    const uint64_t starts = Ballot(is_long && term == begin);  // At most one lane.
    if (starts == 0) continue;
    begin = Shuffle(begin, LowestOne(starts));
    end = Shuffle(end, LowestOne(starts));
    int rows = 0;
    for (int i = begin + LaneIndex(); i < end; i += kWaveSize) {
      rows += keys[i] != skipped_key ? 1 : 0;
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
