#!/usr/bin/env bash
# Runs a command beside a one-node Slurm of its own: with_slurm.sh FOLDER COMMAND...
# Needs root. The daemons get a network with loopback alone, and end with the command.
set -euo pipefail

if [ $$ != 1 ]; then
  exec unshare --net --uts --pid --mount-proc --fork --kill-child bash "$0" "$@"
fi
folder=$1
shift
hostname localhost
ip link set lo up
# glibc resolves IPv4 names only where some address other than 127.0.0.1 exists.
ip address add 127.0.0.2/8 dev lo
mkdir -p "$folder/state"

# Snakemake's plugin drops SLURM_CONF, so the usual place is covered, for this namespace alone.
mount -t tmpfs tmpfs /etc/slurm
cat >/etc/slurm/slurm.conf <<END
ClusterName=tests
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$folder/completed.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName=localhost CPUs=4 RealMemory=16000 TmpDisk=100000 State=UNKNOWN
PartitionName=all Nodes=localhost Default=YES State=UP
END

# Sockets and pid files stay out of the machine's /run.
mount -t tmpfs tmpfs /run
mkdir /run/spool
mungekey --keyfile=/run/munge.key
munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \
  --seed-file=/run/munge.seed --log-file="$folder/munge.log"
slurmctld
slurmd
for _ in $(seq 100); do
  [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ] && break
  sleep 0.2
done
"$@"
