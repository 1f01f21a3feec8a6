// The arguments of `sidewarp attention`.
#include "client/cli/arguments/command_line.h"
#include "client/cli/arguments/options.h"

namespace sidewarp::cli {
namespace {

void AddAttention(CommandLine& line) {
  auto& flags = line.NewFlags<AttentionFlags>();
  AttentionRequest& request = flags.request;
  CLI::App& app =
      line.AddCommand("attention", "Compute attention over .npy files",
                      "attention q.npy k.npy v.npy --causal --dtype bf16 -o out.npy",
                      [&](const ServerFlags& server) { return Attention(server, flags); });
  AddTensor(app, "q", flags.q, "Queries", "FILE")->required();
  AddTensor(app, "k", flags.k, "Keys", "FILE")->required();
  AddTensor(app, "v", flags.v, "Values", "FILE")->required();
  AddFloatType(app, "--dtype", flags.dtype, "The type to run in (default: the files')");
  AddLayout(app, request.layout);
  app.add_flag("--causal", request.causal, "Hide the keys after a query's position");
  app.add_option("--q-offset", request.q_offset,
                 "The first query's position (default keys - queries; 0 is PyTorch's is_causal)");
  app.add_option("--window-left", request.window.left, "Show at most this many keys before it");
  app.add_option("--window-right", request.window.right, "Show at most this many keys after it");
  app.add_option("--scale", request.scale, "Multiplies the scores (default 1/sqrt(dim))");
  app.add_option("--softcap", request.softcap, "A score s becomes softcap * tanh(s / softcap)");
  AddTensor(app, "--mask", flags.mask,
            "Broadcasts to [batch, heads, queries, keys]: bools keep, floats are added", "FILE");
  AddTensor(app, "--alibi-slopes", flags.alibi_slopes, "One for each head");
  AddTensor(app, "--sinks", flags.sinks, "One logit for each head");
  AddTensor(app, "--cu-seqlens-q", flags.cu_seqlens_q,
            "For inputs packed as [tokens, heads, dim]: the bounds of the sequences in q");
  AddTensor(app, "--cu-seqlens-k", flags.cu_seqlens_k, "The same in k and v");
  AddChoice<RoundMode>(app, "--round-mode", request.round_mode,
                       {{"rtne", RoundMode::kNearestEven},
                        {"rtna", RoundMode::kNearestAway},
                        {"rtz", RoundMode::kTowardZero}},
                       "How results are rounded to bfloat16 (default rtne)");
  AddTensor(app, "-o,--out", flags.out, "Save the result as .npy, and do not print it", "FILE");
  AddTensor(app, "--lse", flags.lse, "Save the log of each denominator as .npy", "FILE");
}

const Registration kAttentionCommand(40, AddAttention);

}  // namespace
}  // namespace sidewarp::cli
