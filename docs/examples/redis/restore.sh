#!/usr/bin/env bash
# Puts a backup into a stopped Redis server's directory: restore.sh BACKUP_DIRECTORY DATA_DIRECTORY
set -euo pipefail
backup=$1 data=$2

# With appendonly on, Redis ignores dump.rdb and would start empty. It does load a snapshot that has this name.
cp "$backup/dump.rdb" "$data/appendonly.aof"
[[ ! -e $backup/nodes.conf ]] || cp "$backup/nodes.conf" "$data/"
[[ ! -e $data/appendonlydir ]] || mv "$data/appendonlydir" "$(mktemp -d "$data/replaced.XXXXXX")"
