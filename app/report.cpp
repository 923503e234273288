#include <fmt/ranges.h>

#include <iostream>

#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "commands.h"
#include "report/findings/ranking.h"
#include "report/pages/page.h"
#include "report/run_files.h"

namespace prefopt {

void add_report_command(CLI::App& app) {
  struct Arguments {
    std::vector<std::string> runs;
    std::optional<std::string> out;
  };
  CLI::App& command =
      *app.add_subcommand("report", "Plot a run, or compare several, on one self-contained page");
  command.footer("Example: prefopt report runs/dpo runs/orpo -o both.html");
  const auto arguments = std::make_shared<Arguments>();
  command.add_option("RUN", arguments->runs, "Runs' folders, finished or not, or a sweep's folder")
      ->required();
  command
      .add_option("-o,--output", arguments->out,
                  "The page to write. Default: report.html, in one run's folder or else here")
      ->type_name("FILE");
  command.callback([arguments] {
    const auto& [folders, stated] = *arguments;
    const std::vector<RunRecord> runs = read_runs(folders);
    const std::string out =
        stated.value_or(fs::path(folders.size() == 1 ? folders[0] : "") / run_files::kReport);
    const bool quotes_rows = runs.size() == 1 && (runs[0].summary.answers || runs[0].summary.episodes);
    OutputFile(out, kPageSignature)
        .write(at_place(fmt::format("the files of {}", fmt::join(folders, ", ")),
                        [&] { return report_page(runs); }),
               quotes_rows ? Readers::owner : Readers::anyone);
    if (out == "/dev/stdout") return;
    if (runs.size() > 1) notice(Ranking(runs).describe_best());
    std::cout << printable(fmt::format("wrote {}\n", out));
  });
}

}  // namespace prefopt
