sidewarp_library(sidewarp_embedding
  SOURCES lookup_job.cc model_builder.cc model_store.cc
  PUBLIC sidewarp_engine
  PRIVATE sidewarp_formats)
