#include <iostream>
#include <memory>

#include "base/text/unicode.h"
#include "commands.h"
#include "saved/shard_folder.h"

namespace prefopt {

void add_consolidate_command(CLI::App& app) {
  struct Arguments {
    std::string shards;
    std::string out;
    int64_t most_file_bytes = kShardBytes;
  };
  CLI::App& command = *app.add_subcommand(
      "consolidate", "Join sharded safetensors, prefopt's or PyTorch's, into ordinary ones");
  command.footer("Example: prefopt consolidate runs/my/checkpoints/step-000500 whole");
  const auto arguments = std::make_shared<Arguments>();
  command
      .add_option("SHARDS", arguments->shards,
                  "A checkpoint, or a folder that PyTorch's HuggingFaceStorageWriter wrote")
      ->required();
  command.add_option("OUT", arguments->out, "A new folder")->required();
  command
      .add_option("--max-file-size", arguments->most_file_bytes,
                  "The largest size of a file; the default is 5GB")
      ->transform(CLI::AsSizeValue(true))
      ->check(CLI::PositiveNumber);
  command.callback([arguments] {
    std::cout << printable(consolidate(arguments->shards, arguments->out, arguments->most_file_bytes));
  });
}

}  // namespace prefopt
