// Early returns for absl::Status and absl::StatusOr.
#ifndef SIDEWARP_STATUS_MACROS_H_
#define SIDEWARP_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"

#define SW_RETURN_IF_ERROR(expression)                                       \
  do {                                                                       \
    if (absl::Status sw_status = (expression); !sw_status.ok()) [[unlikely]] \
      return sw_status;                                                      \
  } while (false)

// `target` may be a declaration, so it cannot be put in parentheses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SW_ASSIGN_OR_RETURN(target, expression) \
  SW_ASSIGN_OR_RETURN_AS(SW_CONCAT(sw_result_, __LINE__), target, expression)
#define SW_ASSIGN_OR_RETURN_AS(result, target, expression) \
  auto result = (expression);                              \
  if (!result.ok()) [[unlikely]]                           \
    return std::move(result).status();                     \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define SW_CONCAT(a, b) SW_CONCAT_EXPANDED(a, b)
#define SW_CONCAT_EXPANDED(a, b) a##b

#endif  // SIDEWARP_STATUS_MACROS_H_
