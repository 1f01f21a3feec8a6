#include "kernels/self_test/case.h"

#include <algorithm>

#include "sidewarp/narrow_float.h"

namespace sidewarp::kernels::self_test {

Place Case::Add(std::span<const std::byte> bytes, Side side) {
  constexpr size_t kAlignment = 256;  // As of a table's rows.
  std::vector<std::byte>& image = images[side];
  const Place place = {side, image.size(), bytes.size()};
  image.resize(place.offset + (bytes.size() + kAlignment - 1) / kAlignment * kAlignment);
  std::ranges::copy(bytes, image.data() + place.offset);
  return place;
}

Place Case::AddOutput(int64_t count, DType dtype, float tolerance) {
  const Place place = Add(std::vector(count * SizeOf(dtype), std::byte{0xFF}));
  outputs.push_back({place, dtype, tolerance});
  return place;
}

std::vector<float> Case::RandomFloats(int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

std::vector<std::byte> Case::RandomElements(int64_t count, DType dtype) {
  if (dtype != DType::kFloat8E4M3) return EncodeFloats(RandomFloats(count), dtype);
  constexpr unsigned kBelowTwo = 0xBF;
  std::vector<std::byte> codes(count);
  for (std::byte& code : codes) code = static_cast<std::byte>(random() >> 8 & kBelowTwo);
  return codes;
}

}  // namespace sidewarp::kernels::self_test
