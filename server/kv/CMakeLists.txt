sidewarp_library(sidewarp_kv
  SOURCES attend_job.cc cache.cc cache_store.cc copies.cc export_job.cc page_pool.cc spec.cc
  PUBLIC sidewarp_attention)
