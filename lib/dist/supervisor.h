#pragma once

namespace prefopt {

/// Starts this very command so many times, as ranks on this machine, and exits as they do.
///
/// It passes on a request to stop, kills what is left soon after one rank has failed, and takes them all with
/// it if it is killed itself.
[[noreturn]] void supervise_ranks(int processes);

}  // namespace prefopt
