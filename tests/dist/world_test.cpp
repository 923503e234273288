#include "train/dist/world.h"

#include <unistd.h>

#include "support/files.h"

namespace prefopt::test {
namespace {

using Variables = std::map<std::string, std::string>;

World detect(Variables variables, const Variables& inherited = {}) {
  variables.insert(inherited.begin(), inherited.end());
  return detect_world([&](const char* name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

Variables under_srun() {
  return {{"SLURM_PROCID", "9"},          {"SLURM_LOCALID", "1"},
          {"SLURM_STEP_NUM_TASKS", "16"}, {"SLURM_STEP_NODELIST", "lx[15,18]"},
          {"SLURM_JOB_ID", "77"},         {"SLURM_STEP_ID", "0"}};
}

TEST_CASE("srun's ranks meet on its first node, at a port of that step's own") {
  const World world = detect(under_srun());
  CHECK(std::tuple(world.launcher, world.rank, world.local_rank, world.size, world.host) ==
        std::tuple(Launcher::srun, 9, 1, 16, "lx15"));
  CHECK_FALSE((world.hosts_store || world.is_restart));
  CHECK(detect({{"SLURM_PROCID", "0"}}, under_srun()).port == world.port);
  CHECK(detect({{"SLURM_JOB_ID", "78"}}, under_srun()).port != world.port);
  CHECK(detect({{"SLURM_STEP_ID", "1"}}, under_srun()).port != world.port);
  CHECK(detect({{"MASTER_PORT", "1234"}}, under_srun()).port == 1234);
  CHECK(detect({{"SLURM_STEP_NODELIST", "lx15"}}, under_srun()).is_one_machine());
  CHECK(detect({{"SLURM_RESTART_COUNT", "2"}}, under_srun()).is_restart);
}

TEST_CASE("a batch script and salloc's shell are not ranks") {
  CHECK(detect({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).launcher == Launcher::none);
  CHECK(detect({{"SLURM_STEP_ID", "4294967290"}}, under_srun()).launcher == Launcher::none);
}

TEST_CASE("srun's interactive shell and a step of one task are no launch") {
  const Variables shell{{"SLURM_PROCID", "0"}, {"SLURM_PTY_PORT", "4000"}};
  CHECK(detect(shell, under_srun()).launcher == Launcher::none);
  Variables task = shell;
  task["SLURM_TASK_PID"] = std::to_string(::getpid());
  CHECK(detect(task, under_srun()).launcher == Launcher::srun);
  const World alone = detect(
      {{"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "1"}, {"SLURM_RESTART_COUNT", "1"}}, under_srun());
  CHECK((alone.launcher == Launcher::none && alone.is_restart && alone.job_id == "77"));
}

TEST_CASE("an inner launcher wins over srun") {
  const Variables torchrun{{"RANK", "0"},
                           {"LOCAL_RANK", "0"},
                           {"WORLD_SIZE", "4"},
                           {"MASTER_ADDR", "a"},
                           {"MASTER_PORT", "5"},
                           {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                           {"TORCHELASTIC_RESTART_COUNT", "0"}};
  const World world = detect(torchrun, under_srun());
  CHECK(std::tuple(world.launcher, world.size, world.host, world.port, world.hosts_store) ==
        std::tuple(Launcher::torchrun, 4, "a", 5, false));
  CHECK(world.uses_agent_store);
  CHECK(detect({{"TORCHELASTIC_RESTART_COUNT", "1"}}, torchrun).key_prefix == world.key_prefix);
  CHECK(detect({{"TORCHELASTIC_USE_AGENT_STORE", "False"}}, torchrun).hosts_store);

  const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "3"},
                         {"OMPI_COMM_WORLD_LOCAL_RANK", "3"},
                         {"OMPI_COMM_WORLD_SIZE", "4"},
                         {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}};
  CHECK(detect(mpirun, under_srun()).launcher == Launcher::mpirun);
  CHECK(detect(mpirun).is_one_machine());
  CHECK_THAT(refusal([&] { detect({{"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}, mpirun); }),
             ContainsSubstring("export MASTER_ADDR"));
}

TEST_CASE("a launcher's variables are checked") {
  CHECK_THAT(refusal([] { detect({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); }),
             ContainsSubstring("RANK is \"2\"; expected 0 to 1"));
  CHECK_THAT(refusal([] { detect({{"RANK", "0"}, {"WORLD_SIZE", "2x"}}); }),
             ContainsSubstring("WORLD_SIZE is \"2x\""));
  CHECK_THAT(refusal([] { detect({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "a"}}); }),
             ContainsSubstring("MASTER_PORT is not set"));
  CHECK(detect({{"RANK", "0"}, {"WORLD_SIZE", "1"}}).size == 1);
}

TEST_CASE("a node list's first host") {
  CHECK(first_host("lx[15,18,32-33]") == "lx15");
  CHECK(first_host("rack[0-63]_blade[00-41]") == "rack0_blade00");
  CHECK(first_host("gpu-a,gpu-[2-3]") == "gpu-a");
  CHECK(first_host("gpu-[07]-ib,other") == "gpu-07-ib");
  CHECK_THAT(refusal([] { first_host("lx[15"); }), ContainsSubstring("not a list of nodes"));
}

}  // namespace
}  // namespace prefopt::test
