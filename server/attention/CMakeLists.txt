sidewarp_library(sidewarp_attention
  SOURCES attention_job.cc flops.cc operands.cc pieces.cc validate.cc
  PUBLIC sidewarp_engine)
