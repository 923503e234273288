#include "train/selftest/selftest.h"

#include <iostream>
#include <memory>

#include "base/error.h"
#include "commands.h"
#include "ops/cpu/runtime.h"
#include "train/inputs.h"

namespace prefopt {

void add_selftest_command(CLI::App& app) {
  struct Arguments {
    TrainingConfig training = default_config().training;
    bool bandwidth = false;
  };
  CLI::App& command =
      *app.add_subcommand("selftest", "Check kernels, attention and graphs on the hardware at hand");
  command.footer("Example: prefopt selftest --device cuda --bandwidth");
  const auto arguments = std::make_shared<Arguments>();
  command.add_option("--device", arguments->training.device, "As training.device")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  command.add_flag("--bandwidth", arguments->bandwidth, "Also time each memory-bound kernel beside a copy");
  command.callback([arguments] {
    ops::cpu::configure(thread_count(arguments->training));
    if (!print_selftest(std::cout, ops::Backend::choose(arguments->training), arguments->bandwidth)) {
      throw RunError("a check failed; if it is a kernel, training.fused_kernels=false trains without it");
    }
  });
}

}  // namespace prefopt
