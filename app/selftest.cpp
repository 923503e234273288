#include "train/selftest/selftest.h"

#include <iostream>
#include <memory>

#include "base/console/stop.h"
#include "commands.h"
#include "config/limits.h"

namespace prefopt {

void add_selftest_command(CLI::App& app) {
  struct Arguments {
    Config config = default_config();
    bool bandwidth = false;
    std::string only;
  };
  CLI::App& command = *app.add_subcommand(
      "selftest", "Check kernels, attention, graphs and collectives on the hardware at hand");
  command.footer("Example: prefopt selftest --device cuda --bandwidth");
  const auto arguments = std::make_shared<Arguments>();
  add_choice(command, "--device", arguments->config.training.device, "The device, as for training.device");
  command
      .add_option("--processes", arguments->config.distributed.processes,
                  "Ranks to start, unless a launcher has; the default is one for each GPU, or two on the CPU")
      ->check(CLI::Range(1, kMostLocalRanks));
  command.add_flag("--bandwidth", arguments->bandwidth,
                   "Also time each memory-bound kernel beside a copy, and an all-reduce");
  command
      .add_option("--only", arguments->only, "Check one part; the kernels of one device then need no network")
      ->check(CLI::IsMember({"kernels", "collectives"}));
  command.callback([arguments] {
    handle_stop_signals();
    run_selftest(std::cout, arguments->config,
                 {arguments->only != "collectives", arguments->only != "kernels", arguments->bandwidth});
  });
}

}  // namespace prefopt
