#!/bin/sh
# Usage: /full/path/to/two_hosts.sh COMMAND...
#
# Runs a command under Open MPI on two hosts with two processes each. The hosts are namespaces of this machine, joined by a veth
# pair and to nothing else. Each has its own network, process ids, host name, /dev/shm and boot id, and they share the other files.
set -eu
PATH=$PATH:/usr/sbin:/sbin
new_host="--net --pid --uts --mount-proc --fork --kill-child"

case $1 in
# The first process of the first host. Both hosts vanish when it ends.
--first)
    shift
    unshare $new_host sleep infinity &
    until SECOND_HOST=$(pgrep --parent $! --exact sleep); do
        kill -0 $!
        sleep 0.01
    done
    export SECOND_HOST
    ip link add first type veth peer name second netns "$SECOND_HOST"
    "$0" --set-up first 198.51.100.1
    "$0" --enter second "'$0'" --set-up second 198.51.100.2

    mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 120 --host 198.51.100.1:2,198.51.100.2:2 -n 4 \
        --mca plm_rsh_agent "$0 --enter" --mca orte_tmpdir_base /dev/shm --mca odls_base_sigkill_timeout 0 \
        --mca pml ob1 --mca btl self,vader,tcp "$@"
    ;;
# Gives this host the name $2, and the address $3 on the link of that name.
--set-up)
    hostname "$2"
    mount -t tmpfs tmpfs /dev/shm
    cat /proc/sys/kernel/random/uuid >/dev/shm/boot_id
    mount --bind /dev/shm/boot_id /proc/sys/kernel/random/boot_id
    ip link set lo up
    ip address add "$3/24" dev "$2"
    ip link set "$2" up
    ;;
# Open MPI calls this in place of ssh, with a host and a command line.
--enter)
    shift 2
    exec nsenter --target "$SECOND_HOST" --net --pid --uts --mount sh -c "$*"
    ;;
*)
    [ "$(id -u)" = 0 ] || new_host="--map-root-user $new_host"
    exec unshare $new_host "$0" --first "$@"
    ;;
esac
