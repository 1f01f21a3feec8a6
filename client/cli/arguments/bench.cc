// The arguments of `sidewarp bench`.
#include "client/cli/bench.h"

#include "client/cli/arguments/command_line.h"
#include "client/cli/arguments/options.h"

namespace sidewarp::cli {
namespace {

CLI::App& AddWorkload(CommandLine& line, CLI::App& bench, BenchFlags& flags,
                      const std::string& name, const std::string& help, const std::string& example,
                      const CommandLine::Action& action) {
  CLI::App& app = line.AddCommand(name, help, "bench " + name + " " + example, action, &bench);
  AddNumber(app, "--clients", flags.clients, 1, 1024, "Each has a connection and a thread");
  CLI::Option* depth = AddNumber(
      app, "--depth", flags.depth, 1, 4096,
      "Calls that each client keeps in flight (default 1); with --offered, the most (default 32)");
  CLI::Option* offered =
      AddNumber(
          app, "--offered", flags.offered, 1, 1e7,
          "Open loop: calls a second of all clients together. Each rate gives a row of a table")
          ->delimiter(',')
          ->allow_extra_args(false)
          ->type_name("RATE,...")
          ->default_str("");
  AddChoice<Arrivals>(app, "--arrivals", flags.arrivals,
                      {{"poisson", Arrivals::kPoisson}, {"even", Arrivals::kEven}},
                      "How offered calls are spaced (default poisson)")
      ->needs(offered);
  AddNumber(app, "--rate", flags.rate, 1, 1e7,
            "Calls a second of each client, timed from when they are due")
      ->excludes(depth, offered);
  AddNumber(app, "--seconds", flags.seconds, 0, 600, "How long to measure");
  AddNumber(app, "--warmup", flags.warmup_seconds, 0, 600, "Seconds of load before that");
  app.add_flag("--json", flags.json, "Print one JSON object");
  if (name != "ping") {
    app.add_flag("--heap-tensors", flags.heap_tensors,
                 "Keep tensors outside the lane, so that calls copy them");
    app.add_flag("--timing", flags.timing, "Also show where the time goes in the server");
  }
  return app;
}

void AddBench(CommandLine& line) {
  constexpr double kMost = 1 << 20;  // Products of three of these still fit 64 bits.
  CLI::App& bench =
      line.AddGroup("bench", "Measure a server's rate and latency",
                    "Name a workload, as in `sidewarp bench lookup`. Each has its own --help.");
  auto& flags = line.NewFlags<BenchFlags>();
  auto& lookups = line.NewFlags<LookupShape>();
  auto& attentions = line.NewFlags<AttentionShape>();
  auto& decodes = line.NewFlags<DecodeShape>();
  auto& pings = line.NewFlags<PingRequest>();

  CLI::App& lookup =
      AddWorkload(line, bench, flags, "lookup", "Lookups with fresh ids, on tables that it loads",
                  "--address unix:/tmp/sidewarp.sock --clients 8 --depth 16",
                  [&](const ServerFlags& server) { return BenchLookup(server, flags, lookups); });
  AddNumber(lookup, "--tables", lookups.tables, 1, 4096, "There is one feature for each");
  AddNumber(lookup, "--rows", lookups.rows, 1, INT32_MAX, "Of each table");
  AddNumber(lookup, "--dim", lookups.dim, 1, kMost, "Of each table");
  AddNumber(lookup, "--batch", lookups.batch, 1, kMost, "Samples in a call");
  AddNumber(lookup, "--bag-size", lookups.bag_size, 0, kMost, "Ids in a bag");
  AddFloatType(lookup, "--dtype", lookups.dtype, "The tables' type (default float16)");
  AddFloatType(lookup, "--out-dtype", lookups.out_dtype, "The result's (default: the same)");
  lookup.add_flag("--keep", lookups.keep, "Leave the tables loaded, and reuse them if they are");

  CLI::App& attention = AddWorkload(
      line, bench, flags, "attention", "Attention over random tensors",
      "--heads 32 --queries 1024 --causal",
      [&](const ServerFlags& server) { return BenchAttention(server, flags, attentions); });
  AddNumber(attention, "--batch", attentions.batch, 1, kMost, "Sequences in a call");
  AddNumber(attention, "--heads", attentions.heads, 1, kMost, "Of q");
  AddNumber(attention, "--kv-heads", attentions.kv_heads, 1, kMost, "Default: as --heads");
  AddNumber(attention, "--queries", attentions.queries, 1, kMost, "In a sequence");
  AddNumber(attention, "--keys", attentions.keys, 1, kMost, "Default: as --queries");
  AddNumber(attention, "--dim", attentions.dim, 1, 256, "Of a head");
  AddFloatType(attention, "--dtype", attentions.dtype, "Default bfloat16");
  AddLayout(attention, attentions.layout);
  attention.add_flag("--causal", attentions.causal, "Hide the keys after a query's position");

  CLI::App& decode = AddWorkload(
      line, bench, flags, "decode", "Steps of KV caches that it fills", "--caches 64 --length 4096",
      [&](const ServerFlags& server) { return BenchDecode(server, flags, decodes); });
  AddNumber(decode, "--caches", decodes.caches, 1, 65536, "Stepped by each call");
  AddNumber(decode, "--length", decodes.length, 0, 16 * kMost, "Tokens in each cache");
  AddNumber(decode, "--tokens", decodes.tokens, 1, kMost, "New tokens of each cache in a step");
  AddNumber(decode, "--heads", decodes.heads, 1, kMost, "Of q");
  AddNumber(decode, "--kv-heads", decodes.kv_heads, 1, 1024, "Of k and v");
  AddNumber(decode, "--dim", decodes.dim, 1, 256, "Of a head");
  AddFloatType(decode, "--dtype", decodes.dtype, "Default bfloat16");
  decode.add_flag("--fp8", decodes.fp8, "Store keys and values as float8");

  CLI::App& ping =
      AddWorkload(line, bench, flags, "ping", "Calls that do nothing: the cost of the transport",
                  "--transport unary --clients 64",
                  [&](const ServerFlags& server) { return BenchPing(server, flags, pings); });
  AddNumber(ping, "--request-bytes", pings.request_bytes, 0, kMost, "Payload of each call");
  AddNumber(ping, "--reply-bytes", pings.reply_bytes, 0, kMost, "Payload of each answer");
}

const Registration kBenchCommands(50, AddBench);

}  // namespace
}  // namespace sidewarp::cli
