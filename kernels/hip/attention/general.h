// The kernel for decodes, and for all that the ping-pong kernel does not take. Each wave has 16
// rows and a split to itself, and loads keys and values straight into its operands: no LDS, and no
// barrier. Smaller dims than kDim are filled up with zeros.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_GENERAL_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_GENERAL_H_

#include "kernels/hip/attention/running_rows.h"

namespace sidewarp::kernels::hip {

// Of a row that has `dims` elements, from `dim` on, and zeros beyond its end. If dims is known to
// be a multiple of kCount there is no branch, which would make one load wait for another.
template <DType kStored, int kCount, bool kMultiple = false>
SW_WAVE_FN Elements<kStored, kCount> LoadDims(const std::byte* row, int dim, int dims) {
  if (!kMultiple) return LoadSome<kStored, kCount>(row + dim * SizeOf(kStored), dims - dim);
  auto run = LoadAll<Elements<kStored, kCount>>(row + (dim < dims ? dim : 0) * SizeOf(kStored));
#pragma unroll
  for (uint32_t& word : run.words) word &= dim < dims ? ~0U : 0;
  return run;
}

template <DType kStored, DType kType, int kDim>
SW_WAVE_FN RegisterTile<kType, kWaveRows, kDim> LoadQueries(const Work& work) {
  const Request& request = work.request;
  return RegisterTile<kType, kWaveRows, kDim>::From([&](int row, int dim) {
    const std::byte* from = work.In(request.q, work.RowAt(row));
    // Only queries for bfloat16 operands may be float8 themselves.
    if (kType == DType::kBFloat16 && request.dtype == kStored) {
      return Widen<kType>(LoadDims<kStored, kPieceElements>(from, dim, request.head_dim));
    }
    return LoadDims<kType, kPieceElements>(from, dim, request.head_dim);
  });
}

// Keys and values are of kStored, and are widened to kType if that differs.
template <DType kStored, DType kType, int kDim>
class GeneralWave {
 public:
  SW_WAVE_FN explicit GeneralWave(const Work& work)
      : work_(work),
        cache_(work),
        row_(work.RowAt(OwnPlace().line)),
        queries_(LoadQueries<kStored, kType, kDim>(work)) {}

  SW_WAVE_FN void Attend(const Arguments& arguments) {
    const KeyRange keys = work_.Keys();
    const KeyRange open =
        work_.request.mask.data == nullptr ? work_.SeenByAll(0, kWaveRows) : KeyRange{};
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; key += kStepKeys) {
      Step(key, /*hides=*/key < open.begin || key + kStepKeys > open.end);
    }
    if (cleared_) AddNonFinite(keys);
    running_.Finish(arguments, work_, 0, 1, work_.request.value_dim);
  }

 private:
  static constexpr int kStepKeys = kType == DType::kFloat32 || kDim > 128 ? 16 : 32;
  static constexpr int kParts = kStepKeys / kMfmaSide;
  static constexpr int kLaneDims = Values<kStored, kDim>::kLaneDims;
  // The widest rows leave registers for a step's keys or its values, but not for both.
  static constexpr bool kLoadsTogether = SizeOf(kType) * kDim <= 512;

  struct Tokens {
    RegisterTile<kStored, kStepKeys, kDim> keys;
    Values<kStored, kDim> values[kParts];
  };

  template <bool kMultiple>
  SW_WAVE_FN Values<kStored, kDim> LoadValues(const TokenRows& rows, int first, int dims) const {
    return Values<kStored, kDim>::From([&](int row, int dim) {
      return LoadDims<kStored, kLaneDims, kMultiple>(rows.Row(first + row), dim, dims);
    });
  }

  template <bool kKeys, bool kValues, bool kMultiple>
  SW_WAVE_FN void LoadTokens(const TokenRows& keys, const TokenRows& values, Tokens& tokens) const {
    const int head_dim = work_.request.head_dim, value_dim = work_.request.value_dim;
    if constexpr (kKeys) {
      tokens.keys = RegisterTile<kStored, kStepKeys, kDim>::From([&](int row, int dim) {
        return LoadDims<kStored, kPieceElements, kMultiple>(keys.Row(row), dim, head_dim);
      });
    }
    if constexpr (kValues) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        tokens.values[part] = LoadValues<kMultiple>(values, part * kMfmaSide, value_dim);
      }
    }
  }

  template <bool kKeys, bool kValues>
  SW_WAVE_FN void Load(int key, Tokens& tokens) const {
    const TokenRows keys = cache_.Keys(key), values = cache_.Values(key);
    const Request& request = work_.request;
    if (request.head_dim % kPieceElements == 0 && request.value_dim % kLaneDims == 0) {
      LoadTokens<kKeys, kValues, true>(keys, values, tokens);
    } else {
      LoadTokens<kKeys, kValues, false>(keys, values, tokens);
    }
  }

  SW_WAVE_FN static Values<kType, kDim> Widened(const Values<kStored, kDim>& stored) {
    Values<kType, kDim> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) values.keys[i] = Widen<kType>(stored.keys[i]);
    return values;
  }

  SW_WAVE_FN static auto Widened(const RegisterTile<kStored, kStepKeys, kDim>& stored) {
    RegisterTile<kType, kStepKeys, kDim> keys;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int k = 0; k < kDim / kPieceColumns; ++k) {
        keys.pieces[part][k] = Widen<kType>(stored.pieces[part][k]);
      }
    }
    return keys;
  }

  template <int kKeys>
  SW_WAVE_FN void MaskAndHide(int key, Scores<kKeys>& scores) const {
    AddMask(work_, row_, key, scores);
    Hide(work_.segment.Window(row_.query), key, scores);
  }

  SW_WAVE_FN void Step(int key, bool hides) {
    Tokens stored;
    Load</*kKeys=*/true, kLoadsTogether>(key, stored);
    Scores<kStepKeys> scores;
    AddProduct(Widened(stored.keys), queries_, scores);
    if constexpr (!kLoadsTogether) Load</*kKeys=*/false, true>(key, stored);
    Adjust(work_, row_, key, scores);
    if (hides) MaskAndHide(key, scores);
    Fragment<kType> weights[kParts];
    running_.Weigh(scores, 1, weights);

#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Values<kType, kDim> wide = Widened(stored.values[part]);
      if (hides) cleared_ |= wide.ClearNonFinite();
      running_.Add(wide, weights[part]);
    }
  }

  SW_WAVE_FN void AddNonFinite(KeyRange keys) {
#pragma unroll 1
    for (int key = keys.begin; key < keys.end; key += kMfmaSide) {
      const Values<kType, kDim> values =
          Widened(LoadValues<false>(cache_.Values(key), 0, work_.request.value_dim));
      if (values.AllFinite()) continue;
      Scores<kMfmaSide> zeros;
      MaskAndHide(key, zeros);
      running_.AddNonFinite(values, zeros);
    }
  }

  const Work& work_;
  const KeysAndValues cache_;
  const Row row_;
  const RegisterTile<kType, kWaveRows, kDim> queries_;
  RunningRows<kType, kDim> running_;
  bool cleared_ = false;  // Whether a step has left out a NaN or an infinity.
};

template <DType kStored, DType kType, int kDim>
SW_WAVE_FN void AttendGeneral(const Arguments& arguments) {
  const int unit = WaveUnit();
  if (unit >= arguments.end_unit - arguments.first_unit) return;
  const Work work = FindWork(arguments, unit);
  GeneralWave<kStored, kType, kDim>(work).Attend(arguments);
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_GENERAL_H_
