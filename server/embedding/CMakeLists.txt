sidewarp_library(sidewarp_embedding
  SOURCES feature_list.cc lookup_job.cc model_builder.cc model_store.cc
  PUBLIC sidewarp_engine
  PRIVATE sidewarp_formats)
