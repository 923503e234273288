#include "train/dist/attempt.h"

#include <fmt/format.h>

namespace prefopt {
namespace {

constexpr const char* kAttempts = "prefopt/attempts";
constexpr const char* kTickets = "prefopt/tickets";

std::string answer_key(int64_t ticket) { return fmt::format("prefopt/answers/{}", ticket); }
std::string arrivals_key(int64_t attempt) { return fmt::format("prefopt/arrivals/{}", attempt); }

void answer_tickets(const std::stop_token& stop, c10d::Store& store, int64_t attempt, int64_t others) {
  try {
    for (int64_t answered = 0; !stop.stop_requested() && store.add(arrivals_key(attempt), 0) < others;) {
      for (const int64_t taken = store.add(kTickets, 0); answered < taken;)
        store.set(answer_key(++answered), std::to_string(attempt));
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  } catch (const std::exception&) {
    return;  // The watchdog reports a store that is gone.
  }
}

}  // namespace

Attempt::Attempt(const c10::intrusive_ptr<c10d::Store>& store, const World& world)
    : number_(world.rank == 0 ? store->add(kAttempts, 1)
                              : std::stoll(store->get_to_str(answer_key(store->add(kTickets, 1))))) {
  if (world.rank > 0) {
    store->add(arrivals_key(number_), 1);
    return;
  }
  answerer_ = std::jthread([store, attempt = number_, others = world.size - 1](const std::stop_token& stop) {
    answer_tickets(stop, *store, attempt, others);
  });
}

}  // namespace prefopt
