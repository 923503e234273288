#include <c10/util/Exception.h>

#include <csignal>
#include <iostream>

#include "base/error.h"
#include "base/progress.h"
#include "commands.h"

namespace {

constexpr int kFailed = 1;
constexpr int kWrongInput = 2;
constexpr const char* kMemoryAdvice =
    "out of memory; lower training.micro_batch_tokens, or set training.gradient_checkpointing=true";

int fail(int status, const std::string& message) {
  prefopt::notice("error: " + message);
  return status;
}

int run(int argc, char** argv) {
  CLI::App app("Tunes language models on preferences.", "prefopt");
  app.set_version_flag("--version", "prefopt " PREFOPT_VERSION);
  app.require_subcommand(0, 1);
  prefopt::add_train_command(app);
  prefopt::add_prepare_command(app);
  prefopt::add_inspect_command(app);
  prefopt::add_export_command(app);
  prefopt::add_options_command(app);
  prefopt::add_selftest_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return fail(kWrongInput, fmt::format("{}; see `prefopt --help`", error.what()));
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kWrongInput;
  }
  // A reader that has seen enough, such as `head`, is no failure.
  return std::cout.flush() || errno == EPIPE ? 0 : fail(kFailed, "cannot write to standard output");
}

}  // namespace

int main(int argc, char** argv) {
  // A closed log pipe or a file-size limit must fail one write, not kill the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run(argc, argv);
  } catch (const prefopt::InputError& error) {
    return fail(kWrongInput, error.what());
  } catch (const c10::OutOfMemoryError& error) {
    return fail(kFailed, fmt::format("{}\n{}", kMemoryAdvice, error.what_without_backtrace()));
  } catch (const c10::Error& error) {
    return fail(kFailed, error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return fail(kFailed, kMemoryAdvice);
  } catch (const std::exception& error) {
    return fail(kFailed, error.what());
  }
}
