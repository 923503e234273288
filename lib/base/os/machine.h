#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace prefopt {

/// An environment variable, if it is set and not empty.
std::optional<std::string> environment(const char* name);

/// `PREFOPT_CACHE`, or else "prefopt" in the user's cache folder. It may not exist yet.
std::filesystem::path cache_folder();

std::string host_name();
/// The CPU's model and feature flags, from /proc/cpuinfo.
std::string processor_name();
/// A name for the CPU affinity mask, equal for processes that may run on the same cores.
std::string affinity_name();
/// Physical cores that this process may use, within its affinity mask and its cgroup's quota.
int usable_cores();
/// The machine's memory less a tenth for the system, or the cgroup's limit where that is lower.
int64_t usable_memory_bytes();
/// The usable memory that is free now or can be freed, such as the page cache.
int64_t available_memory_bytes();
/// The largest resident size that this process has had.
int64_t peak_memory_bytes();
/// Lowers peak_memory_bytes() to the present size, where the system allows that.
void reset_peak_memory();
/// The seconds since the process was created, which include loading shared libraries.
double process_age_seconds();
/// Whether an NVIDIA GPU is visible to this process.
bool gpu_present();

}  // namespace prefopt
