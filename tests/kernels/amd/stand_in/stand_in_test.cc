// The other tests prove something only as far as the stand-in refuses what a GPU would.
#include <cstdlib>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/hip/module.h"
#include "tests/kernels/amd/stand_in/read_words.h"
#include "tests/support/device_test.h"

namespace sidewarp::kernels::hip {

extern const CodeObjects read_words_code;

namespace {

namespace read_words = testing::read_words;

constexpr Gpu kGpu = {.architecture = 1};
static_assert(kArchitectures[kGpu.architecture].name == "gfx942", "the stand-in's default");

auto FailsWith(abi::Error error) {
  return ::testing::Property(&absl::Status::message,
                             ::testing::EndsWith(Api().hipGetErrorString(error)));
}

class StandInTest : public testing::DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    module_ = Module::Load(kGpu, read_words_code).value();
    stream_ = device().CreateStream().value();
    memory_ = device().Allocate(sizeof(read_words::Lds)).value();
    arguments_.from = arguments_.to = reinterpret_cast<uint32_t*>(memory_.data());
  }

  absl::Status Launch(std::string_view kernel = "ReadWords", int blocks = 1,
                      int threads = read_words::kThreads,
                      size_t bytes = sizeof(read_words::Arguments)) {
    return module_->Launch(kernel, blocks, threads,
                           std::as_bytes(std::span(&arguments_, 1)).first(bytes), *stream_);
  }

  // In a process of its own, since the GPU stays failed.
  void ExpectMemoryFault() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(std::_Exit(Launch().ok() + stream_->Synchronize().ok() == 2 ? 0 : 1),
                ::testing::ExitedWithCode(1), "memory fault");
  }

  std::unique_ptr<Module> module_;
  std::unique_ptr<Stream> stream_;
  Allocation memory_;
  read_words::Arguments arguments_ = {};
};

TEST_P(StandInTest, RefusesALaunchThatDoesNotFitTheKernel) {
  EXPECT_THAT(Launch("NoSuchKernel"), FailsWith(abi::Error::kNotFound));
  EXPECT_THAT(Launch("PoolBags"), FailsWith(abi::Error::kNotFound));  // It is another module's.
  EXPECT_THAT(Launch("ReadWords", 0), FailsWith(abi::Error::kInvalidConfiguration));
  EXPECT_THAT(Launch("ReadWords", 1 << 25), FailsWith(abi::Error::kInvalidConfiguration));
  EXPECT_THAT(Launch("ReadWords", 1, 512), FailsWith(abi::Error::kInvalidConfiguration));
  EXPECT_THAT(Launch("ReadWords", 1, read_words::kThreads, 8),
              FailsWith(abi::Error::kInvalidValue));
  EXPECT_EQ(Launch(), absl::OkStatus());
  EXPECT_EQ(stream_->Synchronize(), absl::OkStatus());
}

TEST_P(StandInTest, RefusesMoreLdsThanTheGpuHas) {
  abi::Module* module = nullptr;
  abi::Function* function = nullptr;
  ASSERT_EQ(Api().hipModuleLoadData(&module, read_words_code[kGpu.architecture]),
            abi::Error::kSuccess);
  ASSERT_EQ(Api().hipModuleGetFunction(&function, module, "ReadWords"), abi::Error::kSuccess);
  size_t bytes = sizeof arguments_;
  void* extra[] = {std::bit_cast<void*>(abi::LaunchKey::kPointer), &arguments_,
                   std::bit_cast<void*>(abi::LaunchKey::kSize), &bytes,
                   std::bit_cast<void*>(abi::LaunchKey::kEnd)};
  const auto launch_with = [&](unsigned more_lds) {
    return Api().hipModuleLaunchKernel(function, 1, 1, 1, read_words::kThreads, 1, 1, more_lds,
                                       Native(*stream_), nullptr, extra);
  };
  constexpr unsigned kLeft = (64 << 10) - sizeof(read_words::Lds);
  EXPECT_EQ(launch_with(kLeft), abi::Error::kSuccess);
  EXPECT_EQ(launch_with(kLeft + 1), abi::Error::kInvalidValue);
  Api().hipModuleUnload(module);
}

TEST_P(StandInTest, RefusesCodeForAnotherArchitecture) {
  Gpu other = kGpu;
  other.architecture = (other.architecture + 1) % kArchitectures.size();
  EXPECT_THAT(Module::Load(other, read_words_code).status(),
              FailsWith(abi::Error::kNoBinaryForGpu));
  EXPECT_THAT(Module::Load(other, {"text", "text", "text"}).status(),
              FailsWith(abi::Error::kInvalidImage));
}

TEST_P(StandInTest, RefusesACopyBeyondItsAllocationAndMemoryBeyondTheGpus) {
  const std::vector<std::byte> bytes(memory_.size() + 1);
  EXPECT_THAT(stream_->Copy(memory_.data(), bytes.data(), bytes.size()),
              FailsWith(abi::Error::kInvalidValue));
  EXPECT_EQ(device().Allocate(size_t{1} << 40).status().code(),
            absl::StatusCode::kResourceExhausted);
}

TEST_P(StandInTest, HostMemoryIsInReachUntilItsLastRegistrationIsDropped) {
  const Allocation host = MapHostMemory(4096).value();
  arguments_.from = reinterpret_cast<uint32_t*>(host.data());
  {
    const Allocation kept = device().RegisterHostMemory(host.data(), host.size()).value();
    device().RegisterHostMemory(host.data(), host.size()).value();
    EXPECT_EQ(Launch(), absl::OkStatus());
    EXPECT_EQ(stream_->Synchronize(), absl::OkStatus());
  }
  ExpectMemoryFault();
}

TEST_P(StandInTest, AReadBeyondAnAllocationIsAFault) {
  ++arguments_.from;
  ExpectMemoryFault();
}

SW_INSTANTIATE_ON_AMD_EMULATOR(StandInTest);

}  // namespace
}  // namespace sidewarp::kernels::hip
