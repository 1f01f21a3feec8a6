// A timed stretch of one stream.
#ifndef SIDEWARP_SERVER_ENGINE_STAGE_H_
#define SIDEWARP_SERVER_ENGINE_STAGE_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "server/base/clock.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {

class Stage {
 public:
  static absl::StatusOr<Stage> Create(kernels::Device& device) {
    Stage stage;
    SW_ASSIGN_OR_RETURN(stage.begin_, device.CreateEvent(kernels::Event::Kind::kTimed));
    SW_ASSIGN_OR_RETURN(stage.end_, device.CreateEvent(kernels::Event::Kind::kTimed));
    return stage;
  }

  // The stretch is what `give_work` puts on `stream`.
  absl::Status Start(kernels::Stream& stream, absl::FunctionRef<absl::Status()> give_work) {
    SW_RETURN_IF_ERROR(stream.Record(*begin_));
    SW_RETURN_IF_ERROR(give_work());
    return stream.Record(*end_);
  }

  const kernels::Event& end() const { return *end_; }
  absl::StatusOr<bool> Finished() const { return end_->Reached(); }
  // REQUIRES: it has finished.
  absl::StatusOr<Duration> Elapsed() const { return end_->Since(*begin_); }

 private:
  std::unique_ptr<kernels::Event> begin_, end_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_ENGINE_STAGE_H_
