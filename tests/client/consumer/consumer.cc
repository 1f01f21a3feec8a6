#include <cstdint>
#include <iostream>
#include <vector>

#include "sidewarp/client.h"

int main(int argc, char** argv) {
  const auto client = sidewarp::Client::Connect(argc > 1 ? argv[1] : "127.0.0.1:7410");
  if (!client.ok()) {
    std::cerr << client.status() << "\n";
    return 1;
  }
  const std::vector<int32_t> ids = {3, 4};
  const std::vector<int32_t> lengths = {2};
  const auto result = client->Lookup({.model = "shop",
                                      .features = {"narrow"},
                                      .ids = sidewarp::Tensor::Borrow(ids),
                                      .lengths = sidewarp::Tensor::Borrow(lengths)});
  if (!result.ok()) {
    std::cerr << result.status() << "\n";
    return 1;
  }
  return result->out.ToFloats() == std::vector<float>{7, -7} ? 0 : 1;
}
