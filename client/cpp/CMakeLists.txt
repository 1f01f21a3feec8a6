# Calls, tensors and the lane. It is free of gRPC, whose prebuilt threads ThreadSanitizer cannot
# follow.
sidewarp_library(sidewarp_client_core
  SOURCES call.cc client.cc codec.cc merge.cc ops.cc router.cc tensor.cc write_calls.cc
    kv/control.cc kv/kv_cache.cc kv/leases.cc kv/ledger.cc kv/step_call.cc
    lane/lane.cc lane/lane_keeper.cc lane/parcel.cc lane/region.cc lane/space.cc
    lane/waiting_room.cc
  PUBLIC sidewarp_common
  PRIVATE sidewarp_messages)
target_include_directories(sidewarp_client_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_compile_features(sidewarp_client_core PUBLIC cxx_std_20)

sidewarp_library(sidewarp_client
  SOURCES remote/call_stream.cc remote/client_rpcs.cc remote/connect.cc remote/connection.cc
    remote/credentials.cc remote/cuda_driver.cc remote/exchange.cc remote/grpc_route.cc
    remote/held_buffer.cc remote/shared_gpu_memory.cc remote/table_streams.cc
    cluster/bags.cc cluster/balanced_name.cc cluster/host_tensors.cc cluster/kept_bags.cc
    cluster/layout.cc cluster/layout_cache.cc cluster/list_status.cc cluster/list_versions.cc
    cluster/list_writes.cc cluster/members.cc cluster/parts.cc cluster/server_list.cc
    cluster/shard_plan.cc cluster/sharded_export.cc cluster/sharded_lookup.cc cluster/workers.cc
  PUBLIC sidewarp_client_core
  PRIVATE sidewarp_formats sidewarp_messages gRPC::grpc++ ${CMAKE_DL_LIBS})
add_library(sidewarp::client ALIAS sidewarp_client)

# The one file that needs gRPC's headers.
set_source_files_properties(remote/connection.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
