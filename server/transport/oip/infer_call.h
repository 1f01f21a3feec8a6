// One ModelInferRequest between its arrival and its reply.
#ifndef SIDEWARP_SERVER_TRANSPORT_OIP_INFER_CALL_H_
#define SIDEWARP_SERVER_TRANSPORT_OIP_INFER_CALL_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "inference.pb.h"
#include "server/transport/oip/requests.h"
#include "server/transport/pending_call.h"

namespace sidewarp::server::oip {

// A PendingCall that speaks the protocol's messages. It serves one call.
class InferCall : public PendingCall {
 public:
  explicit InferCall(const Services& services) : PendingCall(services), services_(services) {}

  // Takes the bytes of the tensors out of `request`.
  void Admit(inference::ModelInferRequest& request, const Origin& origin, Time deadline = kNever);

  absl::Status Reply(inference::ModelInferResponse& response);
  void Reply(inference::ModelStreamInferResponse& response);

 private:
  template <class Request>
  void AdmitTranslated(absl::StatusOr<Asked> asked, const Request& request, const Origin& origin,
                       Time deadline);
  absl::Status ReplyToAttention(inference::ModelInferResponse& response);
  absl::Status ReplyToLookup(inference::ModelInferResponse& response);
  void AddResult(std::string_view name, const v1::Tensor& result,
                 inference::ModelInferResponse& response);
  bool is_attention() const;

  const Services& services_;
  Time arrived_;
  std::string model_, request_id_;
  absl::StatusOr<Asked> asked_;
  absl::Cord results_;
};

}  // namespace sidewarp::server::oip

#endif  // SIDEWARP_SERVER_TRANSPORT_OIP_INFER_CALL_H_
