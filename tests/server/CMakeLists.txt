sidewarp_test(server_test SANITIZED
  SOURCES
    attention/flops_test.cc
    base/arena_test.cc
    embedding/model_requests.cc
    embedding/versions_test.cc
    embedding/writes_test.cc
    engine/batch_queue_test.cc
    engine/long_job_test.cc
    engine/rush_detector_test.cc
    kv/cache_calls_test.cc
    kv/kv_requests.cc
    kv/model_test.cc
    transport/held_buffers_test.cc
    transport/lane_server_test.cc
    transport/pending_call_test.cc
  LIBRARIES sidewarp_lane_transport sidewarp_test_services)

sidewarp_test(storage_test
  SOURCES storage/data_folder_test.cc storage/failing_disk.cc
  LIBRARIES sidewarp_storage sidewarp_formats RocksDB::rocksdb-shared)
