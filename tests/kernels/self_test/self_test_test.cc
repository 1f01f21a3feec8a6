// The self-test must find a device that is a little wrong.
#include "kernels/self_test/self_test.h"

#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "kernels/open_device.h"

namespace sidewarp::kernels {
namespace {

void Spoil(AttentionProblem& problem) { problem.scale *= 1.1F; }
void Spoil(PagedAttentionProblem& problem) { Spoil(problem.step); }
void Spoil(LookupProblem& problem) { problem.padding_id = 0; }
void Spoil(UpdateProblem& problem) { problem.learning_rate *= 1.1F; }
void Spoil(RowsProblem& problem) { --problem.count; }

template <class Problem, class Interface = Kernel<Problem>>
class SpoiltKernel : public Interface {
 public:
  explicit SpoiltKernel(Interface& right) : right_(right) {}

  absl::Status Check(const Problem& problem) const override { return right_.Check(problem); }
  uint32_t ClassOf(const Problem& problem) const override { return right_.ClassOf(problem); }
  size_t PlanBytes(const Problem& problem) const override { return right_.PlanBytes(problem); }
  absl::Status Launch(std::span<const Problem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    for (const Problem* given : problems) {
      Problem problem = *given;
      Spoil(problem);
      SW_RETURN_IF_ERROR(right_.Launch({{&problem}}, plan, stream));
    }
    return absl::OkStatus();
  }

 protected:
  Interface& right_;
};

class SpoiltUpdate final : public SpoiltKernel<UpdateProblem, UpdateKernel> {
 public:
  using SpoiltKernel::SpoiltKernel;
  UpdateMemory MemoryOf(const UpdateProblem& problem) const override {
    return right_.MemoryOf(problem);
  }
};

class SpoiltDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return cpu_->info(); }
  absl::StatusOr<Allocation> Allocate(size_t bytes) override { return cpu_->Allocate(bytes); }
  absl::StatusOr<Allocation> RegisterHostMemory(void* data, size_t bytes) override {
    return cpu_->RegisterHostMemory(data, bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return cpu_->CreateStream(); }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(Event::Kind kind) override {
    return cpu_->CreateEvent(kind);
  }

  AttentionKernel& attention() override { return attention_; }
  PagedAttentionKernel& paged_attention() override { return paged_attention_; }
  LookupKernel& lookup() override { return lookup_; }
  UpdateKernel& update() override { return update_; }
  RowsKernel& rows() override { return rows_; }

 private:
  const std::unique_ptr<Device> cpu_ = OpenDevice({}, 1).value();
  SpoiltKernel<AttentionProblem> attention_{cpu_->attention()};
  SpoiltKernel<PagedAttentionProblem> paged_attention_{cpu_->paged_attention()};
  SpoiltKernel<LookupProblem> lookup_{cpu_->lookup()};
  SpoiltUpdate update_{cpu_->update()};
  SpoiltKernel<RowsProblem> rows_{cpu_->rows()};
};

TEST(SelfTest, EveryCaseFindsASmallMistake) {
  SpoiltDevice device;
  std::ostringstream out;
  const int failures = SelfTest(device, *OpenDevice({}, 1).value(), out);

  const std::vector<std::string> lines = absl::StrSplit(out.str(), '\n', absl::SkipEmpty());
  EXPECT_GT(failures, 0);
  EXPECT_EQ(failures, std::ssize(lines));
  for (const std::string& line : lines) EXPECT_TRUE(absl::StrContains(line, "the CPU")) << line;
}

}  // namespace
}  // namespace sidewarp::kernels
