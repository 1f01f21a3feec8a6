sidewarp_library(sidewarp_storage
  SOURCES base_file.cc data_folder.cc database.cc directory.cc records.cc version.cc
  PUBLIC sidewarp_common
  PRIVATE absl::crc32c nlohmann_json::nlohmann_json RocksDB::rocksdb-shared)
# Its time goes into the libraries that it calls.
target_compile_options(sidewarp_storage PRIVATE -O1)
