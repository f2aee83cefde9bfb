#!/bin/sh
set -e

if [ "$1" = configure ]; then
    getent passwd tidelog >/dev/null ||
        useradd --system --user-group --home-dir /var/lib/tidelog --shell /usr/sbin/nologin tidelog
    # The node's settings, and the keys beside them, are for no other user.
    chown root:tidelog /etc/tidelog
    chmod 0750 /etc/tidelog
    # Neither a start nor a restart: the nodes of a cluster must have their settings first, and restart in turn.
    if [ -d /run/systemd/system ]; then
        systemctl daemon-reload
    fi
fi
