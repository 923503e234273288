#pragma once

namespace prefopt {

/// Starts `processes` copies of this command as ranks on this machine, and exits as they do.
///
/// The supervisor passes on a request to stop, and kills the other ranks soon after one has failed. If it is
/// killed itself, all ranks die with it.
[[noreturn]] void supervise_ranks(int processes);

}  // namespace prefopt
