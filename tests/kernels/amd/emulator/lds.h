// A block's LDS. It knows who last used each word through a primitive, and so finds a race in
// whichever order the waves ran.
#ifndef SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_LDS_H_
#define SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_LDS_H_
#include <cstddef>
#include <cstdint>
#include <vector>

namespace sidewarp::testing::amd {

// Methods that return text give the rule that was broken, or null.
class Lds {
 public:
  // Fills it with NaNs.
  void Reset(size_t bytes);
  void PassBarrier() { ++interval_; }

  std::byte* data() { return lines_.data()->bytes; }
  uint32_t OffsetOf(const std::byte* address) { return static_cast<uint32_t>(address - data()); }
  bool Holds(const std::byte* address, size_t bytes);

  const char* Read(int wave, const std::byte* from, size_t bytes);
  // The word is NaN until the wave finishes its copies.
  const char* StartCopy(int wave, std::byte* to, uint32_t word);
  void FinishCopies(int wave);
  bool copying() const;

 private:
  static constexpr int kMaxWaves = 16;

  struct alignas(256) Line {
    std::byte bytes[256];
  };
  struct History {
    int32_t written_in = -1;
    int32_t read_in = -1;
    uint16_t readers = 0;  // A bit for each wave, in that interval.
    uint8_t writer = 0;
    bool in_flight = false;
  };
  struct Copy {
    uint32_t offset;
    uint32_t word;
  };

  std::vector<Line> lines_;
  std::vector<History> words_;
  std::vector<Copy> copies_[kMaxWaves];
  int32_t interval_ = 0;  // Between barriers.
};

}  // namespace sidewarp::testing::amd

#endif  // SIDEWARP_TESTS_KERNELS_AMD_EMULATOR_LDS_H_
