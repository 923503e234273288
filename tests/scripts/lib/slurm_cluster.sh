# shellcheck shell=bash
# A real SLURM of two nodes with pretend GPUs, all on this machine's loopback, and apart from any that it already has.

# start_cluster FOLDER: fails if it cannot come up. Exports SLURM_CONF.
start_cluster() {
  local home=$1 port=$((12000 + RANDOM % 7000)) user node
  user=$(id -un)
  PATH=$PATH:/usr/sbin
  type munged slurmctld slurmd sbatch >/dev/null 2>&1 || return 1
  mkdir -p "$home/state"
  (umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
  export SLURM_CONF=$home/slurm.conf
  cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmUser=$user
SlurmdUser=$user
AuthType=auth/munge
# A requeued job waits this long, until its revoked credential has expired.
AuthInfo=socket=$home/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool-%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((port + 1)) CPUs=32 Gres=gpu:8
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((port + 2)) CPUs=32 Gres=gpu:8
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
  touch "$home"/gpu{0..7}
  echo "Name=gpu File=$home/gpu[0-7]" >"$home/gres.conf"

  munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" --pid-file="$home/munged.pid" \
    --seed-file="$home/munged.seed" >"$home/munged.log" 2>&1 &
  daemons=($!)
  within 10 test -S "$home/munge.socket" || return 1
  slurmctld -D >"$home/slurmctld.log" 2>&1 &
  daemons+=($!)
  for node in node1 node2; do
    slurmd -D -N $node >"$home/$node.log" 2>&1 &
    daemons+=($!)
  done
  within 30 nodes_are_idle && timeout 30 srun --nodes=2 true
}

stop_cluster() {
  ((${#daemons[@]} > 0)) || return 0
  timeout 5 scancel --signal=KILL --user="$(id -un)" 2>/dev/null || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
}

daemons=()
nodes_are_idle() { [[ $(timeout 5 sinfo --noheader --format='%D %t' 2>/dev/null) == "2 idle" ]]; }
within() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}
