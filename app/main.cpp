#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "base/console/stop.h"
#include "base/console/terminal.h"
#include "base/error.h"
#include "base/text/spelling.h"
#include "base/text/unicode.h"
#include "commands.h"
#include "train/dist/failure.h"
#include "version.h"

namespace {

using prefopt::kFailed;
using prefopt::kWrongInput;

int fail(const prefopt::Failure& failure) {
  failure.show();
  return failure.status;
}

/// Raises the limit on open files: a checkpoint has a file for each rank, and rank 0 a socket for each.
void allow_many_files() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

/// Opens /dev/null on closed standard streams, or a later file would take their number and get the log.
void fill_closed_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

/// The error for a first word that is neither a command nor a flag, and otherwise an empty string.
std::string describe_unknown_command(const CLI::App& app, std::string_view typed) {
  if (typed.starts_with('-')) return "";
  const auto commands = app.get_subcommands([](const CLI::App*) { return true; });
  const std::string word = prefopt::excerpt(typed);
  const auto edits_to = [&](const CLI::App* command) {
    return prefopt::edit_distance(word, command->get_name());
  };
  const CLI::App* nearest = std::ranges::min(commands, {}, edits_to);
  if (edits_to(nearest) == 0) return "";
  return fmt::format("there is no command \"{}\"; {}", word,
                     prefopt::is_typo(word, edits_to(nearest)) ? "the nearest is " + nearest->get_name()
                                                               : "`prefopt --help` lists them");
}

/// Fits the help to the terminal. CLI11 wraps at 95 columns, so a narrower terminal would break words.
void fit_help_to_terminal(CLI::FormatterBase& formatter) {
  const auto columns =
      static_cast<size_t>(std::clamp<int64_t>(prefopt::terminal_columns(STDOUT_FILENO, 80), 60, 110));
  formatter.right_column_width(columns - formatter.get_column_width() - 1);
  formatter.description_paragraph_width(columns - 1);
}

int run(int argc, char** argv) {
  CLI::App app("Tunes language models on preferences.", "prefopt");
  fit_help_to_terminal(*app.get_formatter());
  app.set_version_flag("--version", prefopt::describe_version);
  app.footer("Example: prefopt init && prefopt train config.yaml");
  app.require_subcommand(0, 1);
  prefopt::add_init_command(app);
  prefopt::add_import_command(app);
  prefopt::add_inspect_command(app);
  prefopt::add_plan_command(app);
  prefopt::add_prepare_command(app);
  prefopt::add_train_command(app);
  prefopt::add_sweep_command(app);
  prefopt::add_audit_command(app);
  prefopt::add_eval_command(app);
  prefopt::add_generate_command(app);
  prefopt::add_compare_command(app);
  prefopt::add_score_command(app);
  prefopt::add_report_command(app);
  prefopt::add_export_command(app);
  prefopt::add_consolidate_command(app);
  prefopt::add_privacy_command(app);
  prefopt::add_options_command(app);
  prefopt::add_completion_command(app);
  prefopt::add_selftest_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto named = app.get_subcommands();
    if (const std::string unknown = argc > 1 ? describe_unknown_command(app, argv[1]) : ""; !unknown.empty())
      return fail({kWrongInput, unknown});
    return fail({kWrongInput, fmt::format("{}; see `prefopt {}--help`", error.what(),
                                          named.empty() ? "" : named[0]->get_name() + " ")});
  } catch (const prefopt::OutputClosed& closed) {
    errno = closed.cause;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kWrongInput;
  }
  // A reader that closes the pipe early, such as `head`, is not a failure.
  return std::cout.flush() || errno == EPIPE ? 0 : fail({kFailed, "cannot write to standard output"});
}

}  // namespace

int main(int argc, char** argv) {
  // A closed log pipe or a file-size limit must fail one write, not kill the run.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  fill_closed_descriptors();
  allow_many_files();
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    return fail(prefopt::Failure::of(error));
  }
}
