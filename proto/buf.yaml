version: v2
lint:
  use:
    - STANDARD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  ignore_only:
    # Where an option has a default, the zero value is that default.
    ENUM_ZERO_VALUE_SUFFIX:
      - sidewarp/v1/attention.proto
      - sidewarp/v1/embedding.proto
