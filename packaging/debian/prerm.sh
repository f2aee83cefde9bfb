#!/bin/sh
set -e

if [ "$1" = remove ] && command -v systemctl >/dev/null; then
    systemctl disable tidelog.service
    if [ -d /run/systemd/system ]; then
        systemctl stop tidelog.service
    fi
fi
