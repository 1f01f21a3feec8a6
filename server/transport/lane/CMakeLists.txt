sidewarp_library(sidewarp_lane_transport
  SOURCES lane.cc lane_memory.cc lane_server.cc poller.cc rings.cc
  PUBLIC sidewarp_transport)
