sidewarp_test(common_test SOURCES narrow_float_test.cc shape_test.cc LIBRARIES sidewarp_common)
sidewarp_test(formats_test SANITIZED SOURCES npy_test.cc safetensors_test.cc table_files_test.cc
  LIBRARIES sidewarp_formats)
