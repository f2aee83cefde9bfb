#!/bin/sh
set -e

# Not even a purge deletes /var/lib/tidelog or its user: it may hold the only copy of a record.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi
