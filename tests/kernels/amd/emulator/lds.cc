#include "tests/kernels/amd/emulator/lds.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace sidewarp::testing::amd {
namespace {

constexpr int kNanByte = 0xFF;  // In every float type.
constexpr size_t kWordBytes = 4;
constexpr char kOutside[] = "an LDS access is misaligned or out of bounds";

}  // namespace

void Lds::Reset(size_t bytes) {
  lines_.resize(bytes / sizeof(Line) + 1);
  std::memset(data(), kNanByte, bytes);
  words_.assign(bytes / kWordBytes, {});
  for (std::vector<Copy>& copies : copies_) copies.clear();
  interval_ = 0;
}

bool Lds::Holds(const std::byte* address, size_t bytes) {
  return address >= data() && address + bytes <= data() + words_.size() * kWordBytes &&
         (OffsetOf(address) & (bytes - 1)) == 0;
}

const char* Lds::Read(int wave, const std::byte* from, size_t bytes) {
  if (!Holds(from, bytes)) return kOutside;
  for (History& word : std::span(words_).subspan(OffsetOf(from) / kWordBytes, bytes / kWordBytes)) {
    if (word.in_flight) return "LDS race: a read of what a copy has yet to bring";
    if (word.written_in == interval_ && word.writer != wave) {
      return "LDS race: a read of what another wave wrote since the last barrier";
    }
    word.readers = (word.read_in == interval_ ? word.readers : 0) | 1 << wave;
    word.read_in = interval_;
  }
  return nullptr;
}

const char* Lds::StartCopy(int wave, std::byte* to, uint32_t word) {
  if (!Holds(to, kWordBytes)) return kOutside;
  History& history = words_[OffsetOf(to) / kWordBytes];
  if (history.read_in == interval_ && history.readers != 1 << wave) {
    return "LDS race: a write to what another wave read since the last barrier";
  }
  if (history.in_flight || (history.written_in == interval_ && history.writer != wave)) {
    return "LDS race: two writes that nothing orders";
  }
  history.in_flight = true;
  std::memset(to, kNanByte, kWordBytes);
  copies_[wave].push_back({OffsetOf(to), word});
  return nullptr;
}

void Lds::FinishCopies(int wave) {
  for (const Copy& copy : copies_[wave]) {
    std::memcpy(data() + copy.offset, &copy.word, kWordBytes);
    words_[copy.offset / kWordBytes] = {.written_in = interval_,
                                        .writer = static_cast<uint8_t>(wave)};
  }
  copies_[wave].clear();
}

bool Lds::copying() const {
  return std::ranges::any_of(copies_, [](const auto& copies) { return !copies.empty(); });
}

}  // namespace sidewarp::testing::amd
