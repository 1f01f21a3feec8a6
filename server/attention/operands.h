// The tensors of an attention call, on their way from its request to a kernel and back.
#ifndef SIDEWARP_SERVER_ATTENTION_OPERANDS_H_
#define SIDEWARP_SERVER_ATTENTION_OPERANDS_H_

#include <optional>

#include "absl/status/status.h"
#include "kernels/attention.h"
#include "server/attention/request.h"
#include "server/attention/validate.h"
#include "server/engine/device_pool.h"
#include "server/engine/workspace.h"

namespace sidewarp::server::attention {

struct Result {
  Tensor out;
  std::optional<Tensor> lse;
};

// Validate into `geometry`, then call the methods in order, with the same problem and workspace.
class Operands {
 public:
  // Takes the request's tensors.
  absl::Status Add(Request& request, const kernels::AttentionProblem& problem,
                   Workspace& workspace);
  // Also sets the problem's addresses.
  absl::Status Reserve(const DevicePool& pool, const PoolMember& member, Workspace& workspace,
                       kernels::AttentionProblem& problem) const;
  // REQUIRES: the kernel has run.
  Result TakeResult(const kernels::AttentionProblem& problem, Workspace& workspace) const;

  Workspace::Part k() const { return k_; }
  Workspace::Part v() const { return v_; }

  Geometry geometry;

 private:
  Workspace::Part q_ = 0, k_ = 0, v_ = 0, mask_ = 0, slopes_ = 0, sinks_ = 0, out_ = 0;
  std::optional<Workspace::Part> lse_;
};

}  // namespace sidewarp::server::attention

#endif  // SIDEWARP_SERVER_ATTENTION_OPERANDS_H_
