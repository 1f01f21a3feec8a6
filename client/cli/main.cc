// The `sidewarp` command's arguments. This is the only file that sees CLI11, which is slow to
// compile.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/initialize.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/cli/bench.h"
#include "client/cli/commands.h"
#include "client/cli/model_commands.h"

namespace sidewarp::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

// A word, and what it stands for. A second word for the same is accepted but not advertised.
template <class Value>
using Words = std::vector<std::pair<std::string, Value>>;

template <class Value>
std::string ListOf(const Words<Value>& words) {
  std::string list;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i == 0 || words[i].second != words[i - 1].second) list += "|" + words[i].first;
  }
  return list.substr(1);
}

template <class Value>
Value Meaning(const Words<Value>& words, const std::string& name, const std::string& word) {
  for (const auto& [known, value] : words) {
    if (word == known) return value;
  }
  throw CLI::ValidationError(name, "'" + word + "' is not one of " + ListOf(words));
}

template <class Value, class Target>
CLI::Option* AddChoice(CLI::App& app, const std::string& name, Target& target,
                       const Words<Value>& words, const std::string& help) {
  const auto set = [=, &target](const std::string& word) { target = Meaning(words, name, word); };
  return app.add_option_function<std::string>(name, set, help)->type_name(ListOf(words));
}

template <class Target>
void AddFloatType(CLI::App& app, const std::string& name, Target& target, const std::string& help) {
  AddChoice<DType>(app, name, target,
                   {{"float32", DType::kFloat32},
                    {"fp32", DType::kFloat32},
                    {"float16", DType::kFloat16},
                    {"fp16", DType::kFloat16},
                    {"bfloat16", DType::kBFloat16},
                    {"bf16", DType::kBFloat16}},
                   help);
}

void AddRowFormat(CLI::App& app, const std::string& name, std::optional<RowFormat>& target,
                  const std::string& help) {
  const std::map<RowFormat, std::string> short_names = {{RowFormat::kFloat32, "fp32"},
                                                        {RowFormat::kFloat16, "fp16"},
                                                        {RowFormat::kBFloat16, "bf16"},
                                                        {RowFormat::kFloat8E4M3, "fp8"}};
  Words<RowFormat> words;
  for (const RowFormat format : kRowFormats) {
    words.emplace_back(NameOf(format), format);
    if (short_names.contains(format)) words.emplace_back(short_names.at(format), format);
  }
  AddChoice(app, name, target, words,
            help + ". One of " + absl::StrReplaceAll(ListOf(words), {{"|", ", "}}))
      ->type_name("FORMAT");
}

template <class Item>
CLI::Option* AddList(CLI::App& app, const std::string& name, std::vector<Item>& items,
                     const std::string& help) {
  return app.add_option(name, items, help)->delimiter(',')->allow_extra_args(false);
}

void AddLayout(CLI::App& app, Layout& layout) {
  AddChoice<Layout>(app, "--layout", layout, {{"bshd", Layout::kBshd}, {"bhsd", Layout::kBhsd}},
                    "bshd (default): [batch, tokens, heads, dim]. bhsd: PyTorch's order");
}

// Its help shows the default, if there is one.
template <class Number>
CLI::Option* AddNumber(CLI::App& app, const std::string& name, Number& number, double least,
                       double most, const std::string& help) {
  const auto check = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    if (value >= least && value <= most) return std::string();
    return absl::StrFormat("it is %s, and must be from %.10g to %.10g", text, least, most);
  };
  return app.add_option(name, number, help)->check(check)->capture_default_str();
}

CLI::Option* AddTensor(CLI::App& app, const std::string& name, std::string& argument,
                       const std::string& help, const std::string& form = "FILE|LIST") {
  const auto check = [](const std::string& text) {
    return text.empty() ? "it is empty; name a .npy file" : "";
  };
  return app.add_option(name, argument, help)->type_name(form)->check(check);
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", SIDEWARP_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer("Start with `sidewarp status`. `sidewarp COMMAND --help` describes a command.");
    AddServerFlags(app_);
    AddCommand(app_, "status", "Show the server's devices and models", "status",
               [this] { return ShowStatus(server_); });
    AddLoad();
    AddModelCommands();
    AddLookup();
    AddAttention();
    AddBench();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& asked_for_help) {
      return app_.exit(asked_for_help);
    } catch (const CLI::ParseError& error) {
      std::string command = "sidewarp";
      for (const CLI::App* app = &app_; !app->get_subcommands().empty();) {
        app = app->get_subcommands().front();
        command += " " + app->get_name();
      }
      absl::FPrintF(stderr, "sidewarp: %s\n`%s --help` describes the arguments.\n", error.what(),
                    command);
      return kBadUsage;
    }
    if (!chosen_) {
      absl::FPrintF(stderr, "%s", app_.help());
      return kBadUsage;
    }
    absl::Status status = chosen_();
    if (std::fflush(stdout) != 0) status.Update(absl::ErrnoToStatus(errno, "standard output"));
    if (status.ok()) return 0;
    absl::FPrintF(stderr, "sidewarp: %s\n", status.message());
    if (absl::IsDeadlineExceeded(status)) absl::FPrintF(stderr, "--timeout allows more time.\n");
    return kFailed;
  }

 private:
  // To each command as well, so that they are in its help and may follow its name.
  void AddServerFlags(CLI::App& app) {
    const std::string group = "SERVER";
    CLI::Option* address = app.add_option("-a,--address", server_.address, "HOST:PORT or unix:PATH")
                               ->capture_default_str()
                               ->group(group);
    // The top level is handled first, so that a command's own --address prevails.
    if (&app == &app_) address->envname("SIDEWARP_ADDRESS");
    AddChoice<Transport>(app, "--transport", server_.transport,
                         {{"auto", Transport::kAuto},
                          {"lane", Transport::kLane},
                          {"shm", Transport::kLane},
                          {"stream", Transport::kGrpc},
                          {"grpc", Transport::kGrpc},
                          {"unary", Transport::kUnary}},
                         "auto (default) takes the lane at a unix address, and else a gRPC stream")
        ->group(group);
    AddNumber(app, "--timeout", server_.timeout_seconds, 1e-6, 1e6,
              "Seconds after which a call is given up")
        ->group(group);
  }

  CLI::App& AddCommand(CLI::App& parent, const std::string& name, const std::string& help,
                       const std::string& example, const std::function<absl::Status()>& run) {
    CLI::App& command = *parent.add_subcommand(name, help);
    command.footer("Example: sidewarp " + example);
    command.callback([this, run] { chosen_ = run; });
    AddServerFlags(command);
    return command;
  }

  CLI::App& AddModelCommand(const std::string& name, const std::string& help,
                            const std::string& example, const std::function<absl::Status()>& run) {
    CLI::App& app = AddCommand(app_, name, help, name + " " + example, run);
    app.add_option("model", model_, "The name that lookups use")->required();
    return app;
  }

  void AddLoad() {
    CLI::App& app = AddModelCommand("load", "Load embedding tables as a model's next version",
                                    "shop user=users.npy item=items.npy",
                                    [this] { return Load(server_, model_, load_); });
    app.add_option("files", load_.files,
                   "Safetensors files, their .json index, or a [TABLE=]FILE.npy for each table")
        ->required();
    app.add_option("--device", load_.options.device,
                   "As in `sidewarp status`; by default the server picks");
    AddRowFormat(app, "--store-as,--dtype", load_.store_as, "Convert or quantise the rows");
    AddRowFormat(app, "--packed", load_.options.packed, "The format of rows that are bytes");
    AddNumber(app, "--spare-keys", load_.spare_keys, 0, 1e14,
              "Room for new keys in each keyed table");
    AddList(app, "--host-tables", load_.host_tables, "Tables to keep in host memory, with commas");
    AddNumber(app, "--cache-share", load_.cache_share, 0, 1,
              "How much of each of those the GPU caches (default 0.1)");
    app.add_flag("--drop-previous", load_.options.drop_previous,
                 "Do not keep the replaced version for `sidewarp rollback`");
  }

  void AddModelCommands() {
    AddCommand(app_, "list", "List the models and their versions", "list",
               [this] { return List(server_); });
    AddModelCommand("describe", "Show a model's versions and tables", "shop",
                    [this] { return Describe(server_, model_); });
    AddModelCommand("rollback", "Serve a model's previous version again", "shop", [this] {
      return RollBack(server_, model_, version_);
    }).add_option("--to", version_, "That version's number, which makes it safe to repeat");
    CLI::App& save = AddModelCommand(
        "export", "Save a model as a file that `sidewarp load` reads", "shop shop.safetensors",
        [this] { return Export(server_, model_, export_path_, export_tables_); });
    save.add_option("file", export_path_, "The safetensors file to write")->required();
    AddList(save, "--tables", export_tables_, "Only these, with commas");
    AddModelCommand("unload", "Stop serving a model", "shop",
                    [this] { return Unload(server_, model_); });
  }

  void AddLookup() {
    LookupRequest& request = lookup_.request;
    CLI::App& app = AddCommand(app_, "lookup", "Pool rows of a model's tables",
                               "lookup shop --features user,item --ids 7,1,2,3 --lengths 1,3",
                               [this] { return Lookup(server_, lookup_); });
    app.add_option("model", request.model, "As in `sidewarp status`")->required();
    AddList(app, "--features", request.features, "The table of each feature, with commas")
        ->required();
    AddList(app, "--once", request.once,
            "The positions of features with one bag for the whole batch");
    AddTensor(app, "--ids", lookup_.ids, "The ids of all bags: those of the first feature first")
        ->required();
    CLI::App& bags = *app.add_option_group("BAGS");
    bags.require_option(1);
    AddTensor(bags, "--lengths", lookup_.lengths, "The size of each bag");
    AddTensor(bags, "--offsets", lookup_.offsets, "Where each bag starts, and where the last ends");
    AddTensor(app, "--weights", lookup_.weights, "One for each id");
    const Words<Pooling> poolings = {{"sum", Pooling::kSum},
                                     {"mean", Pooling::kMean},
                                     {"max", Pooling::kMax},
                                     {"none", Pooling::kNone}};
    app.add_option_function<std::vector<std::string>>(
           "--pooling",
           [poolings, &request](const std::vector<std::string>& words) {
             for (const std::string& word : words) {
               request.pooling.push_back(Meaning(poolings, "--pooling", word));
             }
           },
           "One for all features (default sum), or one for each")
        ->type_name(ListOf(poolings))
        ->delimiter(',')
        ->allow_extra_args(false);
    app.add_option("--padding-id", request.padding_id, "An id to skip");
    AddChoice<OnBadId>(app, "--on-bad-id", request.on_bad_id,
                       {{"error", OnBadId::kError}, {"skip", OnBadId::kSkip}},
                       "What an id outside its table does (default error)");
    AddFloatType(app, "--dtype", request.out_dtype, "The result's type (default float32)");
    AddTensor(app, "-o,--out", lookup_.out, "Save the result as .npy, and do not print it", "FILE");
  }

  void AddAttention() {
    AttentionRequest& request = attention_.request;
    CLI::App& app = AddCommand(app_, "attention", "Compute attention over .npy files",
                               "attention q.npy k.npy v.npy --causal --dtype bf16 -o out.npy",
                               [this] { return Attention(server_, attention_); });
    AddTensor(app, "q", attention_.q, "Queries", "FILE")->required();
    AddTensor(app, "k", attention_.k, "Keys", "FILE")->required();
    AddTensor(app, "v", attention_.v, "Values", "FILE")->required();
    AddFloatType(app, "--dtype", attention_.dtype, "The type to run in (default: the files')");
    AddLayout(app, request.layout);
    app.add_flag("--causal", request.causal, "Hide the keys after a query's position");
    app.add_option("--q-offset", request.q_offset,
                   "The first query's position (default keys - queries; 0 is PyTorch's is_causal)");
    app.add_option("--window-left", request.window.left, "Show at most this many keys before it");
    app.add_option("--window-right", request.window.right, "Show at most this many keys after it");
    app.add_option("--scale", request.scale, "Multiplies the scores (default 1/sqrt(dim))");
    app.add_option("--softcap", request.softcap, "A score s becomes softcap * tanh(s / softcap)");
    AddTensor(app, "--mask", attention_.mask,
              "Broadcasts to [batch, heads, queries, keys]: bools keep, floats are added", "FILE");
    AddTensor(app, "--alibi-slopes", attention_.alibi_slopes, "One for each head");
    AddTensor(app, "--sinks", attention_.sinks, "One logit for each head");
    AddTensor(app, "--cu-seqlens-q", attention_.cu_seqlens_q,
              "For inputs packed as [tokens, heads, dim]: the bounds of the sequences in q");
    AddTensor(app, "--cu-seqlens-k", attention_.cu_seqlens_k, "The same in k and v");
    AddChoice<RoundMode>(app, "--round-mode", request.round_mode,
                         {{"rtne", RoundMode::kNearestEven},
                          {"rtna", RoundMode::kNearestAway},
                          {"rtz", RoundMode::kTowardZero}},
                         "How results are rounded to bfloat16 (default rtne)");
    AddTensor(app, "-o,--out", attention_.out, "Save the result as .npy, and do not print it",
              "FILE");
    AddTensor(app, "--lse", attention_.lse, "Save the log of each denominator as .npy", "FILE");
  }

  CLI::App& AddWorkload(CLI::App& bench, const std::string& name, const std::string& help,
                        const std::string& example, const std::function<absl::Status()>& run) {
    CLI::App& app = AddCommand(bench, name, help, "bench " + name + " " + example, run);
    AddNumber(app, "--clients", bench_.clients, 1, 1024, "Each has a connection and a thread");
    CLI::Option* depth =
        AddNumber(app, "--depth", bench_.depth, 1, 4096, "Calls that each client keeps in flight");
    AddNumber(app, "--rate", bench_.rate, 1, 1e7,
              "Calls a second of each client, timed from when they are due")
        ->excludes(depth);
    AddNumber(app, "--seconds", bench_.seconds, 0, 600, "How long to measure");
    AddNumber(app, "--warmup", bench_.warmup_seconds, 0, 600, "Seconds of load before that");
    app.add_flag("--json", bench_.json, "Print one JSON object");
    if (name != "ping") {
      app.add_flag("--heap-tensors", bench_.heap_tensors,
                   "Keep tensors outside the lane, so that calls copy them");
      app.add_flag("--timing", bench_.timing, "Also show where the time goes in the server");
    }
    return app;
  }

  void AddBench() {
    constexpr double kMost = 1 << 20;  // Products of three of these still fit 64 bits.
    CLI::App& bench = *app_.add_subcommand("bench", "Measure a server's rate and latency");
    bench.require_subcommand(0, 1);
    bench.footer("Name a workload, as in `sidewarp bench lookup`. Each has its own --help.");
    AddServerFlags(bench);

    CLI::App& lookup =
        AddWorkload(bench, "lookup", "Lookups with fresh ids, on tables that it loads",
                    "--address unix:/tmp/sidewarp.sock --clients 8 --depth 16",
                    [this] { return BenchLookup(server_, bench_, lookups_); });
    AddNumber(lookup, "--tables", lookups_.tables, 1, 4096, "There is one feature for each");
    AddNumber(lookup, "--rows", lookups_.rows, 1, INT32_MAX, "Of each table");
    AddNumber(lookup, "--dim", lookups_.dim, 1, kMost, "Of each table");
    AddNumber(lookup, "--batch", lookups_.batch, 1, kMost, "Samples in a call");
    AddNumber(lookup, "--bag-size", lookups_.bag_size, 0, kMost, "Ids in a bag");
    AddFloatType(lookup, "--dtype", lookups_.dtype, "The tables' type (default float16)");
    AddFloatType(lookup, "--out-dtype", lookups_.out_dtype, "The result's (default: the same)");
    lookup.add_flag("--keep", lookups_.keep, "Leave the tables loaded, and reuse them if they are");

    CLI::App& attention = AddWorkload(
        bench, "attention", "Attention over random tensors", "--heads 32 --queries 1024 --causal",
        [this] { return BenchAttention(server_, bench_, attentions_); });
    AddNumber(attention, "--batch", attentions_.batch, 1, kMost, "Sequences in a call");
    AddNumber(attention, "--heads", attentions_.heads, 1, kMost, "Of q");
    AddNumber(attention, "--kv-heads", attentions_.kv_heads, 1, kMost, "Default: as --heads");
    AddNumber(attention, "--queries", attentions_.queries, 1, kMost, "In a sequence");
    AddNumber(attention, "--keys", attentions_.keys, 1, kMost, "Default: as --queries");
    AddNumber(attention, "--dim", attentions_.dim, 1, 256, "Of a head");
    AddFloatType(attention, "--dtype", attentions_.dtype, "Default bfloat16");
    AddLayout(attention, attentions_.layout);
    attention.add_flag("--causal", attentions_.causal, "Hide the keys after a query's position");

    CLI::App& decode = AddWorkload(bench, "decode", "Steps of KV caches that it fills",
                                   "--caches 64 --length 4096",
                                   [this] { return BenchDecode(server_, bench_, decodes_); });
    AddNumber(decode, "--caches", decodes_.caches, 1, 65536, "Stepped by each call");
    AddNumber(decode, "--length", decodes_.length, 0, 16 * kMost, "Tokens in each cache");
    AddNumber(decode, "--tokens", decodes_.tokens, 1, kMost, "New tokens of each cache in a step");
    AddNumber(decode, "--heads", decodes_.heads, 1, kMost, "Of q");
    AddNumber(decode, "--kv-heads", decodes_.kv_heads, 1, 1024, "Of k and v");
    AddNumber(decode, "--dim", decodes_.dim, 1, 256, "Of a head");
    AddFloatType(decode, "--dtype", decodes_.dtype, "Default bfloat16");
    decode.add_flag("--fp8", decodes_.fp8, "Store keys and values as float8");

    CLI::App& ping = AddWorkload(bench, "ping", "Calls that do nothing: the cost of the transport",
                                 "--transport unary --clients 64",
                                 [this] { return BenchPing(server_, bench_, ping_); });
    AddNumber(ping, "--request-bytes", ping_.request_bytes, 0, kMost, "Payload of each call");
    AddNumber(ping, "--reply-bytes", ping_.reply_bytes, 0, kMost, "Payload of each answer");
  }

  CLI::App app_{"Calls a Sidewarp server.", "sidewarp"};
  std::function<absl::Status()> chosen_;
  ServerFlags server_;
  std::string model_;
  LoadFlags load_;
  int64_t version_ = 0;
  std::string export_path_;
  std::vector<std::string> export_tables_;
  LookupFlags lookup_;
  AttentionFlags attention_;
  BenchFlags bench_;
  LookupShape lookups_;
  AttentionShape attentions_;
  DecodeShape decodes_;
  PingRequest ping_;
};

}  // namespace
}  // namespace sidewarp::cli

int main(int argc, char** argv) {
  absl::InitializeLog();
  try {
    return sidewarp::cli::CommandLine().Run(argc, argv);
  } catch (const std::exception& error) {  // Such as running out of memory or of threads.
    std::fprintf(stderr, "sidewarp: %s\n", error.what());
    return sidewarp::cli::kFailed;
  }
}
