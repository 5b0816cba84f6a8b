#!/bin/sh
# One run for each of the seeds 1 to COUNT, in FOLDER/1, FOLDER/2 and so on.
#
#     scripts/seeds.sh 30 runs/moge --data adult.csv --objectives accuracy,spd
#
# Repeat the command after any stop: finished runs are kept, and the rest continue or start.
set -eu

usage() {
    echo "Usage: $0 COUNT FOLDER [OPTION OF mogecash run]..." >&2
    echo "$1" >&2
    exit 2
}

[ $# -ge 2 ] || usage "Give the number of seeds and a directory."
count=$1 directory=$2
shift 2
case $count in '' | 0* | *[!0-9]*) usage "COUNT must be a whole number from 1." ;; esac
case $directory in '' | -*) usage "Give the directory before the options." ;; esac
for word in "$@"; do
    case $word in --seed | --seed=* | --out | --out=*) usage "Leave out $word: this script sets it." ;; esac
done

seed=1
while [ "$seed" -le "$count" ]; do
    echo "Seed $seed of $count" >&2
    mogecash run "$@" --seed "$seed" --out "$directory/$seed" --resume
    seed=$((seed + 1))
done
