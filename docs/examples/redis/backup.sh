#!/usr/bin/env bash
# Copies a running Redis server's data: backup.sh DATA_DIRECTORY BACKUP_DIRECTORY [OPTIONS OF redis-cli]
set -euo pipefail
umask 077
data=$1 backup=$2
shift 2

until reply=$(redis-cli "$@" BGSAVE) && [[ $reply == *started* ]]; do
    [[ $reply == *progress* || $reply == *active* ]] || { echo "BGSAVE failed: $reply" >&2; exit 1; }
    sleep 1  # Another save, or a rewrite of the append-only file, is running.
done
while status=$(redis-cli "$@" INFO persistence) && [[ $status == *rdb_bgsave_in_progress:1* ]]; do sleep 0.2; done
[[ $status == *rdb_last_bgsave_status:ok* ]] || { echo "BGSAVE failed; see the server's log" >&2; exit 1; }

mkdir -p "$backup"
cp "$data/dump.rdb" "$backup/"
[[ ! -e $data/nodes.conf ]] || cp "$data/nodes.conf" "$backup/"
