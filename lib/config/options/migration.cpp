#include "config/options/migration.h"

#include "config/objectives.h"
#include "config/options/config_file.h"
#include "config/options/options.h"

namespace prefopt {

void migrate_format_1(Config& config) {
  config.output.overwrite = false;
  if (config.data.ignore_columns.empty()) config.data.ignore_columns = {"*"};
  if (config.is_online()) config.online.schedule = ScheduleSpan::round;
  if (!is_sft(config.objective)) return;
  config.data.thumbs.by_rank = !config.data.thumbs.has_scale();
  if (!config.training.learning_rate) config.training.learning_rate = config.trains_adapter() ? 1e-5 : 1e-6;
}

void keep_old_defaults(Config& config, const Config& recorded) {
  Config old = recorded;
  old.data.ignore_columns.clear();
  old.data.thumbs = {};
  old.training.learning_rate.reset();
  migrate_format_1(old);
  old.objective.algo = Algo::dpo;
  old.data.as_chat = false;
  old.data.max_length = 1024;
  old.data.special_tokens = SpecialTokens::parse;
  old.data.train_on = TrainOn::last;
  for (const char* key :
       {"objective.algo", "data.as_chat", "data.max_length", "data.special_tokens", "data.train_on",
        "data.ignore_columns", "data.thumbs", "training.learning_rate", "online.schedule"}) {
    const Option& option = find_option(key);
    if (option.write(config) == option.default_value && option.write(recorded) == option.write(old))
      set_from_command_line(config, key, option.write(recorded));
  }
}

}  // namespace prefopt
