#!/bin/sh
exec tidelog serve --container "$@"
