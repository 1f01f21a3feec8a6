// The arguments of the commands that show and manage models.
#include "client/cli/arguments/command_line.h"
#include "client/cli/arguments/options.h"
#include "client/cli/model_commands.h"

namespace sidewarp::cli {
namespace {

CLI::App& AddModelCommand(CommandLine& line, std::string& model, const std::string& name,
                          const std::string& help, const std::string& example,
                          const CommandLine::Action& action) {
  CLI::App& app = line.AddCommand(name, help, name + " " + example, action);
  app.add_option("model", model, "The name that lookups use")->required();
  return app;
}

void AddLoad(CommandLine& line, std::string& model) {
  auto& flags = line.NewFlags<LoadFlags>();
  CLI::App& app =
      AddModelCommand(line, model, "load", "Load embedding tables as a model's next version",
                      "shop user=users.npy item=items.npy",
                      [&](const ServerFlags& server) { return Load(server, model, flags); });
  app.add_option("files", flags.files,
                 "Safetensors files, their .json index, or a [TABLE=]FILE.npy for each table")
      ->required();
  app.add_option("--device", flags.options.device,
                 "As in `sidewarp status`; by default the server picks");
  AddRowFormat(app, "--store-as,--dtype", flags.store_as, "Convert or quantise the rows");
  AddRowFormat(app, "--packed", flags.options.packed, "The format of rows that are bytes");
  AddNumber(app, "--spare-keys", flags.spare_keys, 0, 1e14,
            "Room for new keys in each keyed table");
  AddList(app, "--host-tables", flags.host_tables, "Tables to keep in host memory, with commas");
  AddNumber(app, "--cache-share", flags.cache_share, 0, 1,
            "How much of each of those the GPU caches (default 0.1)");
  AddChoice<ShardBy>(app, "--shard-by", flags.options.shard_by,
                     {{"auto", ShardBy::kAuto},
                      {"table", ShardBy::kTable},
                      {"rows", ShardBy::kRows},
                      {"replicate", ShardBy::kReplicate}},
                     "How a list of servers shares the model (default auto)");
  app.add_flag("--drop-previous", flags.options.drop_previous,
               "Do not keep the replaced version for `sidewarp rollback`");
}

void AddModelCommands(CommandLine& line) {
  auto& model = line.NewFlags<std::string>();
  auto& version = line.NewFlags<int64_t>();
  auto& path = line.NewFlags<std::string>();
  auto& tables = line.NewFlags<std::vector<std::string>>();
  line.AddCommand("status", "Show the server's devices and models", "status", ShowStatus);
  AddLoad(line, model);
  line.AddCommand("list", "List the models and their versions", "list", List);
  AddModelCommand(line, model, "describe", "Show a model's versions and tables", "shop",
                  [&](const ServerFlags& server) { return Describe(server, model); });
  AddModelCommand(line, model, "rollback", "Serve a model's previous version again", "shop",
                  [&](const ServerFlags& server) { return RollBack(server, model, version); })
      .add_option("--to", version, "That version's number, which makes it safe to repeat");
  CLI::App& save = AddModelCommand(
      line, model, "export", "Save a model as a file that `sidewarp load` reads",
      "shop shop.safetensors",
      [&](const ServerFlags& server) { return Export(server, model, path, tables); });
  save.add_option("file", path, "The safetensors file to write")->required();
  AddList(save, "--tables", tables, "Only these, with commas");
  AddModelCommand(line, model, "unload", "Stop serving a model", "shop",
                  [&](const ServerFlags& server) { return Unload(server, model); });
}

const Registration kModelCommands(20, AddModelCommands);

}  // namespace
}  // namespace sidewarp::cli
