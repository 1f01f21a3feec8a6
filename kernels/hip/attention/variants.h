// The forms that the attention kernels are compiled in, for the device and the planner alike.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_VARIANTS_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_VARIANTS_H_

// X(name, type, dim)
#define SW_HIP_PROMPT_KERNELS(X)              \
  X(attend_prompt_float16_64, kFloat16, 64)   \
  X(attend_prompt_float16_128, kFloat16, 128) \
  X(attend_prompt_bfloat16_64, kBFloat16, 64) \
  X(attend_prompt_bfloat16_128, kBFloat16, 128)

// X(name, stored type, operand type, dim). A problem takes the first that is wide enough.
#define SW_HIP_GENERAL_KERNELS(X)                                    \
  X(attend_general_float32_128, kFloat32, kFloat32, 128)             \
  X(attend_general_float32_256, kFloat32, kFloat32, 256)             \
  X(attend_general_float16_128, kFloat16, kFloat16, 128)             \
  X(attend_general_float16_256, kFloat16, kFloat16, 256)             \
  X(attend_general_bfloat16_128, kBFloat16, kBFloat16, 128)          \
  X(attend_general_bfloat16_256, kBFloat16, kBFloat16, 256)          \
  X(attend_general_float8_float16_128, kFloat8E4M3, kFloat16, 128)   \
  X(attend_general_float8_float16_256, kFloat8E4M3, kFloat16, 256)   \
  X(attend_general_float8_bfloat16_128, kFloat8E4M3, kBFloat16, 128) \
  X(attend_general_float8_bfloat16_256, kFloat8E4M3, kBFloat16, 256)

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_VARIANTS_H_
