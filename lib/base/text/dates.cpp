#include "base/text/dates.h"

#include <algorithm>

namespace prefopt {

namespace {

constexpr std::string_view kDayForm = "0000-00-00";

/// The time of an ISO date, without any zone.
std::string_view time_of(std::string_view date) {
  const std::string_view time = date.substr(std::min(date.size(), kDayForm.size() + 1));
  return time.substr(0, time.find_first_not_of("0123456789:."));
}

}  // namespace

bool is_iso_date(std::string_view text) {
  const auto fits = [](char own, char form) { return form == '0' ? own >= '0' && own <= '9' : own == form; };
  if (!std::ranges::equal(text.substr(0, kDayForm.size()), kDayForm, fits)) return false;
  const std::string_view month = text.substr(5, 2), day = text.substr(8, 2);
  return month >= "01" && month <= "12" && day >= "01" && day <= "31" &&
         (text.size() == kDayForm.size() || text[kDayForm.size()] == 'T' || text[kDayForm.size()] == ' ');
}

int compare_dates(std::string_view first, std::string_view second) {
  if (const int order = first.compare(0, kDayForm.size(), second, 0, kDayForm.size()); order != 0)
    return order;
  const size_t common = std::min(time_of(first).size(), time_of(second).size());
  return time_of(first).compare(0, common, time_of(second), 0, common);
}

}  // namespace prefopt
