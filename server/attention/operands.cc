#include "server/attention/operands.h"

#include <utility>

#include "sidewarp/status_macros.h"

namespace sidewarp::server::attention {
namespace {

// Keys and values are read once for each block of queries, so only tiny calls skip the copy.
constexpr size_t kInPlaceBytes = size_t{64} << 10;

}  // namespace

absl::Status Operands::Add(Request& request, const kernels::AttentionProblem& problem,
                           Workspace& workspace) {
  const auto add = [&](Tensor& tensor) { return workspace.AddInput(std::move(tensor.bytes)); };
  const auto add_if = [&](std::optional<Tensor>& tensor) { return tensor ? add(*tensor) : 0; };
  q_ = add(request.q);
  k_ = add(request.k);
  v_ = add(request.v);
  mask_ = add_if(request.mask);
  slopes_ = add_if(request.alibi_slopes);
  sinks_ = add_if(request.sinks);
  SW_ASSIGN_OR_RETURN(
      out_, workspace.AddResult("out", problem.out_dtype(), geometry.out_shape, request.out));
  if (request.lse) {
    SW_ASSIGN_OR_RETURN(
        lse_, workspace.AddResult("lse", DType::kFloat32, geometry.lse_shape, *request.lse));
  }
  return absl::OkStatus();
}

absl::Status Operands::Reserve(const DevicePool& pool, const PoolMember& member,
                               Workspace& workspace, kernels::AttentionProblem& problem) const {
  SW_RETURN_IF_ERROR(pool.Reserve(workspace, member, kInPlaceBytes));
  const auto floats = [&](Workspace::Part part) {
    return reinterpret_cast<float*>(workspace.device(part));
  };
  problem.q.data = workspace.device(q_);
  problem.k.data = workspace.device(k_);
  problem.v.data = workspace.device(v_);
  problem.out.data = workspace.device(out_);
  if (lse_) problem.lse = floats(*lse_);
  if (problem.mask) problem.mask->data = workspace.device(mask_);
  if (problem.alibi_slopes) problem.alibi_slopes = floats(slopes_);
  if (problem.sinks) problem.sinks = floats(sinks_);
  return absl::OkStatus();
}

Result Operands::TakeResult(const kernels::AttentionProblem& problem, Workspace& workspace) const {
  Result result = {
      .out = {"out", problem.out_dtype(), geometry.out_shape, workspace.TakeOutput(out_)}};
  if (lse_) result.lse = {"lse", DType::kFloat32, geometry.lse_shape, workspace.TakeOutput(*lse_)};
  return result;
}

}  // namespace sidewarp::server::attention
