#include "server/engine/rush_detector.h"

#include "gtest/gtest.h"

namespace sidewarp::server {
namespace {

TEST(RushDetectorTest, ARushStartsWithAFullWindowAndEndsSoonAfterIt) {
  RushDetector rush;
  Time now = Time() + std::chrono::seconds(1);
  const auto arrive_after = [&](int micros) {
    return rush.Arrive(now += std::chrono::microseconds(micros));
  };
  for (int i = 0; i < 1000; ++i) EXPECT_FALSE(arrive_after(60));
  EXPECT_FALSE(arrive_after(1000));
  for (int i = 2; i < RushDetector::kArrivals; ++i) EXPECT_FALSE(arrive_after(10));
  EXPECT_TRUE(arrive_after(10));
  EXPECT_TRUE(arrive_after(4000));
  EXPECT_FALSE(arrive_after(1000));
}

}  // namespace
}  // namespace sidewarp::server
