#include "base/os/machine.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <vector>

#include "base/arithmetic.h"
#include "base/os/files.h"

namespace prefopt {
namespace {

std::string first_line(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

/// The numbers that a file starts with; none for a missing file or for "max".
std::vector<int64_t> numbers_in(const fs::path& path) {
  std::istringstream line(first_line(path));
  return {std::istream_iterator<int64_t>(line), std::istream_iterator<int64_t>()};
}

std::string status_field(std::string_view name, const char* path = "/proc/self/status") {
  std::ifstream status(path);
  for (std::string word; status >> word;) {
    if (word == name && status >> word) return word;
  }
  return "0";
}

/// This process's cgroup folders (v1 or v2) for a controller, and their ancestors: each may set a limit.
std::vector<fs::path> cgroup_folders(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream membership("/proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(membership, id, ':') &&
                                           std::getline(membership, controllers, ':') &&
                                           std::getline(membership, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path cache_folder() {
  const auto home = environment("HOME");
  const std::string usual = home ? *home + "/.cache" : ".cache";
  return expand_home(
      environment("PREFOPT_CACHE").value_or(environment("XDG_CACHE_HOME").value_or(usual) + "/prefopt"));
}

std::string host_name() { return first_line("/proc/sys/kernel/hostname"); }

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  std::string name;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* field : {"model", "cpu family", "flags", "CPU implementer", "CPU part", "Features"})
      name += line.starts_with(field) ? line : "";
  }
  return name;
}

std::string affinity_name() { return status_field("Cpus_allowed_list:"); }

int usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
  }
  std::set<std::string> distinct;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto siblings =
        first_line(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    distinct.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  int64_t cores = std::ssize(distinct);
  for (const fs::path& folder : cgroup_folders("cpu")) {
    std::vector<int64_t> quota;  // microseconds allowed, and the period
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      std::ranges::copy(numbers_in(folder / name), std::back_inserter(quota));
    }
    if (quota.size() == 2 && quota[0] > 0 && quota[1] > 0)
      cores = std::min(cores, divide_up(quota[0], quota[1]));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t usable_memory_bytes() {
  int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) / 10 * 9;
  for (const fs::path& folder : cgroup_folders("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const int64_t limit : numbers_in(folder / name)) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int64_t available_memory_bytes() {
  return std::min<int64_t>(std::stoll(status_field("MemAvailable:", "/proc/meminfo")) * 1024,
                           usable_memory_bytes());
}

int64_t peak_memory_bytes() {
  // Not getrusage: its maximum survives exec, and so reports a large parent's size.
  return std::stoll(status_field("VmHWM:")) * 1024;
}

void reset_peak_memory() { std::ofstream("/proc/self/clear_refs") << "5"; }

double process_age_seconds() {
  // The start time is the 20th field after the command's name, which may itself hold spaces.
  const std::string stat = first_line("/proc/self/stat");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 1; field < 20; ++field) fields >> skipped;
  int64_t ticks = 0;
  fields >> ticks;
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + ratio(now.tv_nsec, 1'000'000'000) -
         ratio(ticks, ::sysconf(_SC_CLK_TCK));
}

bool gpu_present() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return false;
  constexpr int kMostGpus = 16;
  for (int gpu = 0; gpu < kMostGpus; ++gpu) {
    if (::access(fmt::format("/dev/nvidia{}", gpu).c_str(), R_OK) == 0) return true;
  }
  return false;
}

}  // namespace prefopt
