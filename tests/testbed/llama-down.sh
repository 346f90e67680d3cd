#!/usr/bin/env bash
# Stop the server that llama-up.sh started. The program and the model stay.
. "$(dirname "$0")/lib.sh"

stop llama
