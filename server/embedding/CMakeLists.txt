sidewarp_library(sidewarp_embedding
  SOURCES bags.cc feature_list.cc id_sorter.cc kept_ids.cc lone_launch.cc lookup_job.cc model.cc
    model_builder.cc model_export.cc model_memory.cc model_store.cc recovery.cc staging.cc
    table_rules.cc update_job.cc upsert_job.cc write_job.cc write_queue.cc
  PUBLIC sidewarp_engine
  PRIVATE sidewarp_formats)
