// The arguments of `sidewarp lookup`.
#include "client/cli/arguments/command_line.h"
#include "client/cli/arguments/options.h"
#include "client/cli/tensor_io.h"

namespace sidewarp::cli {
namespace {

void AddLookup(CommandLine& line) {
  auto& flags = line.NewFlags<LookupFlags>();
  LookupRequest& request = flags.request;
  CLI::App& app = line.AddCommand("lookup", "Pool rows of a model's tables",
                                  "lookup shop --features user,item --ids 7,1,2,3 --lengths 1,3",
                                  [&](const ServerFlags& server) { return Lookup(server, flags); });
  app.add_option("model", request.model, "As in `sidewarp status`")->required();
  AddList(app, "--features", request.features, "The table of each feature, with commas")
      ->required();
  AddList(app, "--once", request.once,
          "The positions of features with one bag for the whole batch");
  AddTensor(app, "--ids", flags.ids, "The ids of all bags: those of the first feature first")
      ->required();
  CLI::App& bags = *app.add_option_group("BAGS");
  bags.require_option(1);
  AddTensor(bags, "--lengths", flags.lengths, "The size of each bag");
  AddTensor(bags, "--offsets", flags.offsets, "Where each bag starts, and where the last ends");
  AddTensor(app, "--weights", flags.weights, "One for each id");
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
  const auto set_padding_id = [&request](const std::string& text) {
    if (ParseId(text, &request.padding_id.emplace())) return;
    throw CLI::ValidationError("--padding-id", absl::StrFormat("'%s' is not %s", text, kIdInWords));
  };
  app.add_option_function<std::string>("--padding-id", set_padding_id, "An id to skip")
      ->type_name("INT");
  AddChoice<OnBadId>(app, "--on-bad-id", request.on_bad_id,
                     {{"error", OnBadId::kError}, {"skip", OnBadId::kSkip}},
                     "What an id outside its table does (default error)");
  AddFloatType(app, "--dtype", request.out_dtype, "The result's type (default float32)");
  AddTensor(app, "-o,--out", flags.out, "Save the result as .npy, and do not print it", "FILE");
}

const Registration kLookupCommand(30, AddLookup);

}  // namespace
}  // namespace sidewarp::cli
