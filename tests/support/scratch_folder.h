// A folder for one test's files, and the bytes of small safetensors files.
#ifndef SIDEWARP_TESTS_SUPPORT_SCRATCH_FOLDER_H_
#define SIDEWARP_TESTS_SUPPORT_SCRATCH_FOLDER_H_

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"

namespace sidewarp {

class ScratchFolder {
 public:
  ScratchFolder() { CHECK(mkdtemp(path_.data()) != nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string PathOf(const std::string& name) const { return path_ + "/" + name; }

  // Returns the file's path.
  std::string Write(const std::string& name, std::string_view bytes) const {
    std::ofstream(PathOf(name), std::ios::binary) << bytes;
    return PathOf(name);
  }

 private:
  std::string path_ = "/tmp/sidewarp-XXXXXX";  // Short enough to hold a unix socket.
};

template <class T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string SafetensorsBytes(const std::string& header, const std::string& data) {
  return BytesOf<uint64_t>({header.size()}) + header + data;
}

}  // namespace sidewarp

#endif  // SIDEWARP_TESTS_SUPPORT_SCRATCH_FOLDER_H_
