#!/usr/bin/env bash
# Become one host, in namespaces made for it: host.sh NAME SCRATCH CHECKOUT
set -euo pipefail
name=$1 scratch=$2 checkout=$3
own=$scratch/$name

hostname "$name"
mount --bind "$own/passwd" /etc/passwd  # which gives root another home
mount --bind "$scratch/hosts" /etc/hosts
if [[ $checkout == /tmp/* ]]; then
    mkdir -p "$own$checkout"
    mount --bind "$checkout" "$own$checkout"
fi
mount --rbind "$own/tmp" /tmp
mount -t tmpfs tmpfs /run
mkdir /run/sshd

echo ready
/usr/sbin/sshd -D -f /dev/null -h "$scratch/key" -o PasswordAuthentication=no -o StrictModes=no \
    -o AuthorizedKeysFile="$scratch/key.pub" &
wait  # as the namespace's first process, which reaps orphans
