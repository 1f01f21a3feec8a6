#include "server/attention/validate.h"

#include <array>
#include <cmath>
#include <limits>

#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::attention {
namespace {

using kernels::AttentionProblem;

struct Extents {
  int64_t batch = 1, tokens = 0, heads = 0, dim = 0;
};

// The order of the axes of q, k, v and the output.
class Axes {
 public:
  Axes(Layout layout, bool packed)
      : packed_(packed), heads_first_(!packed && layout == Layout::kBhsd) {}

  absl::StatusOr<Extents> Read(const Tensor& tensor) const {
    const Shape& s = tensor.shape;
    if (packed_) {
      SW_RETURN_IF_ERROR(CheckRank(tensor, 3, "[tokens, heads, dim], as cu_seqlens_q is given"));
      return Extents{1, s[0], s[1], s[2]};
    }
    SW_RETURN_IF_ERROR(CheckRank(
        tensor, 4, heads_first_ ? "[batch, heads, tokens, dim]" : "[batch, tokens, heads, dim]"));
    return heads_first_ ? Extents{s[0], s[2], s[1], s[3]} : Extents{s[0], s[1], s[2], s[3]};
  }

  Shape ShapeOf(const Extents& e) const {
    if (packed_) return {e.tokens, e.heads, e.dim};
    return heads_first_ ? Shape{e.batch, e.heads, e.tokens, e.dim}
                        : Shape{e.batch, e.tokens, e.heads, e.dim};
  }

  template <class Pointer>
  void SetStrides(const Extents& e, kernels::HeadTensor<Pointer>& tensor) const {
    tensor.batch_stride = packed_ ? 0 : e.tokens * e.heads * e.dim;
    tensor.token_stride = heads_first_ ? e.dim : e.heads * e.dim;
    tensor.head_stride = heads_first_ ? e.tokens * e.dim : e.dim;
  }

 private:
  bool packed_;
  bool heads_first_;
};

absl::Status CheckFit(const Request& request, const Extents& q, const Extents& k,
                      const Extents& v) {
  const auto misfit = [](const Tensor& a, const Tensor& b, std::string_view rule) {
    return Invalid(a.field, " has shape ", ShapeText(a.shape), " and ", b.field, " has shape ",
                   ShapeText(b.shape), "; ", rule);
  };
  for (const Tensor* tensor : {&request.q, &request.v}) {
    if (const int64_t dim = tensor->shape.back(); dim < 1 || dim > kernels::kMaxHeadDim) {
      return Invalid(tensor->field, " has head dim ", dim, "; it must be from 1 to ",
                     kernels::kMaxHeadDim);
    }
  }
  if (q.heads < 1 || q.heads > std::numeric_limits<int32_t>::max()) {
    return Invalid("q has ", q.heads, " heads; it must have from 1 to 2^31 - 1");
  }
  if (k.batch != q.batch) return misfit(request.k, request.q, "their batch sizes must be equal");
  if (k.dim != q.dim) return misfit(request.k, request.q, "their head dims must be equal");
  if (k.heads < 1 || q.heads % k.heads != 0) {
    return Invalid("q has ", q.heads, " heads and k has ", k.heads,
                   "; q's must be a multiple of k's (is the layout right?)");
  }
  if (v.batch != k.batch || v.tokens != k.tokens || v.heads != k.heads) {
    return misfit(request.v, request.k, "they may differ in the head dim only");
  }
  return absl::OkStatus();
}

absl::Status ReadStarts(const Tensor& tensor, int64_t tokens,
                        absl::InlinedVector<int64_t, 2>& starts) {
  SW_RETURN_IF_ERROR(CheckIndexList(tensor));
  if (tensor.shape[0] < 1) {
    return Invalid(tensor.field, " has no entries; it must have one more than there are sequences");
  }
  starts.resize(tensor.shape[0]);
  ReadIndexList(tensor, starts);
  return CheckRisesTo(tensor.field, starts, tokens, "tokens");
}

absl::Status SetPacking(const Request& request, AttentionProblem& problem, Geometry& geometry) {
  if (!request.cu_seqlens_q) return absl::OkStatus();
  if (request.mask) return Invalid("mask is given with cu_seqlens_q; packed sequences take none");
  SW_RETURN_IF_ERROR(ReadStarts(*request.cu_seqlens_q, problem.queries, geometry.query_starts));
  SW_RETURN_IF_ERROR(ReadStarts(*request.cu_seqlens_k, problem.keys, geometry.key_starts));
  if (geometry.query_starts.size() != geometry.key_starts.size()) {
    return Invalid("cu_seqlens_q has ", geometry.query_starts.size(), " entries and cu_seqlens_k ",
                   geometry.key_starts.size(), "; they must have the same number");
  }
  problem.query_starts = geometry.query_starts;
  problem.key_starts = geometry.key_starts;
  problem.batch = std::ssize(geometry.query_starts) - 1;
  return absl::OkStatus();
}

absl::Status SetVisibility(const Request& request, AttentionProblem& problem) {
  constexpr int64_t kMax = kernels::kMaxPosition;
  if (request.q_offset && (*request.q_offset < -kMax || *request.q_offset > kMax)) {
    return Invalid("q_offset is ", *request.q_offset, "; it must be from -2^60 to 2^60");
  }
  for (const auto& [field, side] : {std::pair("window_left", request.window_left),
                                    std::pair("window_right", request.window_right)}) {
    if (!side || (*side >= 0 && *side <= kMax)) continue;
    return Invalid(field, " is ", *side, "; it must be from 0 to 2^60, or unset for no bound");
  }
  problem.q_offset = request.q_offset;
  problem.window_left = request.window_left;
  problem.window_right = request.causal ? 0 : request.window_right;
  return absl::OkStatus();
}

absl::Status SetArithmetic(const Request& request, AttentionProblem& problem) {
  for (const auto& [field, factor] :
       {std::pair("q_descale", request.q_descale), std::pair("k_descale", request.k_descale),
        std::pair("v_descale", request.v_descale)}) {
    if (factor && problem.dtype != DType::kFloat8E4M3) {
      return Invalid(field, " is given for ", NameOf(problem.dtype), "; it is for float8 only");
    }
    if (factor && !std::isfinite(*factor))
      return Invalid(field, " is ", *factor, "; it must be finite");
  }
  problem.scale = request.scale.value_or(1 / std::sqrt(problem.head_dim)) *
                  request.q_descale.value_or(1) * request.k_descale.value_or(1);
  if (!std::isfinite(problem.scale)) {
    return Invalid("scale is ", problem.scale, "; it must be finite, with any descale factors");
  }
  if (!std::isfinite(request.softcap) || request.softcap < 0) {
    return Invalid("softcap is ", request.softcap,
                   "; it must be finite and above 0, or 0 for none");
  }
  if (request.round_mode != RoundMode::kNearestEven && problem.out_dtype() != DType::kBFloat16) {
    return Invalid("round_mode is set and the output is ", NameOf(problem.out_dtype()),
                   "; modes other than rtne are for bfloat16 only");
  }
  problem.value_scale = request.v_descale.value_or(1);
  problem.softcap = request.softcap;
  problem.round_mode = request.round_mode;
  return absl::OkStatus();
}

absl::Status SetPerHead(const std::optional<Tensor>& tensor, int64_t heads,
                        std::optional<const float*>& values) {
  if (!tensor) return absl::OkStatus();
  SW_RETURN_IF_ERROR(CheckType(tensor->field, tensor->dtype, {DType::kFloat32}));
  if (tensor->shape != Shape{heads}) {
    return Invalid(tensor->field, " has shape ", ShapeText(tensor->shape),
                   "; it must have one number for each head, [", heads, "]");
  }
  values = nullptr;
  return absl::OkStatus();
}

absl::Status SetMask(const Tensor& mask, int64_t keys, AttentionProblem& problem) {
  SW_RETURN_IF_ERROR(CheckType("mask", mask.dtype,
                               {DType::kBool, DType::kFloat32, DType::kFloat16, DType::kBFloat16}));
  const std::array<int64_t, 4> full = {problem.batch, problem.heads, problem.queries, keys};
  std::array<int64_t, 4> strides = {};
  int64_t stride = 1;
  for (size_t back = 1; back <= mask.shape.size(); ++back) {
    const int64_t extent = mask.shape[mask.shape.size() - back];
    if (back > full.size() || (extent != 1 && extent != full[full.size() - back])) {
      return Invalid("mask has shape ", ShapeText(mask.shape),
                     "; it must broadcast to [batch, heads, queries, keys], ", ShapeText(full));
    }
    strides[full.size() - back] = extent == 1 ? 0 : stride;
    stride *= extent;
  }
  problem.mask = {mask.dtype, nullptr, strides[0], strides[1], strides[2], strides[3]};
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateTensors(const Request& request, bool packed, AttentionProblem& problem,
                             Geometry& geometry) {
  SW_RETURN_IF_ERROR(
      CheckType("q", request.q.dtype,
                {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3}));
  for (const Tensor* tensor : {&request.k, &request.v}) {
    if (tensor->dtype == request.q.dtype) continue;
    return Invalid(tensor->field, " has type ", NameOf(tensor->dtype), "; it must have q's, ",
                   NameOf(request.q.dtype));
  }
  const Axes axes(request.layout, packed);
  SW_ASSIGN_OR_RETURN(const Extents q, axes.Read(request.q));
  SW_ASSIGN_OR_RETURN(const Extents k, axes.Read(request.k));
  SW_ASSIGN_OR_RETURN(const Extents v, axes.Read(request.v));
  SW_RETURN_IF_ERROR(CheckFit(request, q, k, v));
  const Extents out = {q.batch, q.tokens, q.heads, v.dim};

  problem.dtype = request.q.dtype;
  problem.batch = q.batch;
  problem.queries = q.tokens;
  problem.keys = k.tokens;
  problem.heads = static_cast<int32_t>(q.heads);
  problem.kv_heads = static_cast<int32_t>(k.heads);
  problem.head_dim = static_cast<int32_t>(q.dim);
  problem.value_dim = static_cast<int32_t>(v.dim);
  axes.SetStrides(q, problem.q);
  axes.SetStrides(k, problem.k);
  axes.SetStrides(v, problem.v);
  axes.SetStrides(out, problem.out);
  geometry.out_shape = axes.ShapeOf(out);
  geometry.lse_shape = packed ? Shape{q.heads, q.tokens} : Shape{q.batch, q.heads, q.tokens};
  return absl::OkStatus();
}

absl::Status ValidateOptions(const Request& request, int64_t keys, AttentionProblem& problem) {
  SW_RETURN_IF_ERROR(SetVisibility(request, problem));
  SW_RETURN_IF_ERROR(SetArithmetic(request, problem));
  SW_RETURN_IF_ERROR(SetPerHead(request.alibi_slopes, problem.heads, problem.alibi_slopes));
  SW_RETURN_IF_ERROR(SetPerHead(request.sinks, problem.heads, problem.sinks));
  return request.mask ? SetMask(*request.mask, keys, problem) : absl::OkStatus();
}

absl::Status Validate(const Request& request, AttentionProblem& problem, Geometry& geometry) {
  if (request.cu_seqlens_q.has_value() != request.cu_seqlens_k.has_value()) {
    return Invalid("only one of cu_seqlens_q and cu_seqlens_k is given; give both or neither");
  }
  SW_RETURN_IF_ERROR(ValidateTensors(request, request.cu_seqlens_q.has_value(), problem, geometry));
  SW_RETURN_IF_ERROR(SetPacking(request, problem, geometry));
  return ValidateOptions(request, problem.keys, problem);
}

}  // namespace sidewarp::server::attention
