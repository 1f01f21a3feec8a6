#include "tests/fuzz/request_seeds.h"

#include <string>

#include "absl/base/no_destructor.h"
#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/text_format.h"

namespace sidewarp::testing {
namespace {

template <class Message, class... Parts>
Message FromText(const Parts&... parts) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(absl::StrCat(parts...), &message));
  return message;
}

template <class T>
std::string Escaped(const std::vector<T>& values) {
  return absl::CHexEscape(
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}

std::vector<float> Ramp(int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i % 7) / 4 - 0.5F;
  return values;
}

// These give the text of a field that is a tensor.
std::string Floats(std::string_view field, const std::vector<int>& shape) {
  int count = 1;
  for (const int extent : shape) count *= extent;
  return absl::StrCat(field, " {dtype: DATA_TYPE_FLOAT32 shape: [", absl::StrJoin(shape, ","),
                      "] data: '", Escaped(Ramp(count)), "'} ");
}

template <class T = int32_t>
std::string Ints(std::string_view field, const std::vector<T>& values) {
  return absl::StrCat(field, " {dtype: DATA_TYPE_INT", 8 * sizeof(T), " shape: ", values.size(),
                      " data: '", Escaped(values), "'} ");
}

std::vector<v1::CallRequest> MakeCalls() {
  const std::string qkv =
      Floats("q", {1, 3, 4, 8}) + Floats("k", {1, 5, 2, 8}) + Floats("v", {1, 5, 2, 6});
  const std::string packed =
      Floats("q", {3, 4, 8}) + Floats("k", {3, 2, 8}) + Floats("v", {3, 2, 8});
  const std::string ids = "model: 'shop' " + Ints("ids", {0, 3, 3, 1, 2});
  const std::string bags = ids + "features: ['plain', 'keyed'] " + Ints("lengths", {2, 0, 1, 2});
  const std::vector<std::string> texts = {
      "attention {" + qkv + "}",
      "attention {" + qkv + "causal: true window_left: 2 softcap: 5 return_lse: true " +
          Floats("mask", {1, 1, 3, 5}) + Floats("alibi_slopes", {4}) + Floats("sinks", {4}) + "}",
      "attention {" + packed + Ints("cu_seqlens_q", {0, 1, 3}) + Ints("cu_seqlens_k", {0, 2, 3}) +
          "}",
      "lookup {" + bags + Floats("weights", {5}) + "keep_ids: true}",
      "lookup {" + ids +
          "feature_lines: 'plain\\npacked\\n' pooling: [POOLING_MAX, POOLING_MEAN] " +
          Ints<int64_t>("offsets", {0, 1, 1, 2, 5}) + "padding_id: 3 on_bad_id: ON_BAD_ID_SKIP}",
      "lookup {" + ids + "features: ['packed', 'plain'] once: 0 " + Ints("lengths", {2, 1, 2}) +
          "}",
      "lookup {" + ids + "features: 'plain' pooling: POOLING_NONE " + Ints("lengths", {5}) + "}",
      "upsert {model: 'shop' table: 'keyed' " + Ints<int64_t>("ids", {1, 77}) +
          Floats("rows", {2, 8}) + "}",
      "upsert {model: 'shop' table: 'packed' " + Ints("ids", {1, 1, 0}) + Floats("rows", {3, 8}) +
          "}",
      "update {" + bags + Floats("grads", {2, 16}) + "lr: 0.5 token: 'a 16-byte token.'}",
      "attend_kv_cache {steps {id: 'cache0' length: 3 queries: 1 new_tokens: 1} "
      "steps {id: 'cache1' queries: 2 new_tokens: 2} attention {causal: true " +
          packed + "}}",
      "attend_kv_cache {steps {id: 'cache0' length: 3 queries: 3 new_tokens: 3} attention {" +
          packed + Floats("mask", {3, 6}) + "q_offset: 1 return_lse: true}}",
      "export_kv_cache {id: 'cache0' start: 1 end: 3}",
      "fork_kv_cache {id: 'cache0'}",
      "truncate_kv_cache {id: 'cache0' length: 1 layer: 0}",
      "describe_kv_cache {id: 'cache0'}",
      "renew_kv_caches {ids: ['cache0', 'cache1']}",
      "close_kv_cache {id: 'cache1'}",
      "ping {reply_bytes: 8}",
      "cancel {id: 1}"};
  std::vector<v1::CallRequest> calls = {SeedCache()};
  for (const std::string& text : texts) calls.push_back(FromText<v1::CallRequest>(text));
  return calls;
}

}  // namespace

const v1::PutTablesRequest& SeedModel() {
  static const absl::NoDestructor model(FromText<v1::PutTablesRequest>(
      "model: 'shop' drop_previous: true "
      "tables {name: 'plain' dtype: DATA_TYPE_FLOAT32 rows: 4 dim: 8} "
      "tables {name: 'keyed' dtype: DATA_TYPE_FLOAT32 rows: 2 dim: 8 keyed: true capacity: 4} "
      "tables {name: 'packed' dtype: DATA_TYPE_FLOAT32 rows: 4 dim: 8 store_as: ROW_FORMAT_INT4} "
      "data: '",
      Escaped(Ramp(32)), Escaped<int64_t>({1, 3}), Escaped(Ramp(16 + 32)), "'"));
  return *model;
}

const v1::CallRequest& SeedCache() {
  static const absl::NoDestructor request(FromText<v1::CallRequest>(
      "create_kv_cache {spec {layers: 2 kv_heads: 2 head_dim: 8 dtype: DATA_TYPE_FLOAT32}}"));
  return *request;
}

const v1::CallRequest& SeedPrompt() {
  static const absl::NoDestructor request(
      FromText<v1::CallRequest>("attend_kv_cache {steps {id: 'cache0' new_tokens: 3} attention {",
                                Floats("k", {3, 2, 8}), Floats("v", {3, 2, 8}), "}}"));
  return *request;
}

const std::vector<v1::CallRequest>& SeedCalls() {
  static const absl::NoDestructor calls(MakeCalls());
  return *calls;
}

}  // namespace sidewarp::testing
