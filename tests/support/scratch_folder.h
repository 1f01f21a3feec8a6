// A folder for one test's files, and the bytes of small safetensors and .npy files.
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

// One tensor's entry in such a header.
inline std::string Claim(const std::string& name, const std::string& dtype,
                         const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

inline std::string NpyBytes(const std::string& descr, const std::string& shape,
                            const std::string& data, bool fortran = false, char version = 1) {
  const std::string dict = "{'descr': " + descr +
                           ", 'fortran_order': " + (fortran ? "True" : "False") +
                           ", 'shape': " + shape + ", }\n";
  const std::string size = BytesOf<uint64_t>({dict.size()}).substr(0, version == 1 ? 2 : 4);
  return std::string("\x93NUMPY") + version + '\0' + size + dict + data;
}

}  // namespace sidewarp

#endif  // SIDEWARP_TESTS_SUPPORT_SCRATCH_FOLDER_H_
