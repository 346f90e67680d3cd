#!/usr/bin/env bash
# Start llama.cpp's server on loopback with SmolLM2-135M. Installing needs micromamba and uv.
#   eval "$(llama-up.sh STATE_DIR)"
. "$(dirname "$0")/lib.sh"

server=$IMAGES/llama/bin/llama-server
mkdir -p "$IMAGES"
if [[ ! -x $server ]]; then
  command -v micromamba >/dev/null || die "micromamba is needed to install llama.cpp"
  micromamba create -qy -p "$IMAGES/llama" -c conda-forge 'llama.cpp=*=cpu*' >&2
fi
if [[ ! -f $IMAGES/smol.gguf ]]; then
  command -v uv >/dev/null || die "uv is needed to write the model"
  uv run -q "$(dirname "$0")/smollm2_gguf.py" "$IMAGES/half.gguf" >&2
  # This build has no instructions for half floats: the same weights in full ones run about twice as fast.
  "$IMAGES/llama/bin/llama-quantize" "$IMAGES/half.gguf" "$IMAGES/smol.gguf.part" F32 &>"$STATE/convert.log" ||
    die "see $STATE/convert.log"
  rm "$IMAGES/half.gguf"
  mv "$IMAGES/smol.gguf.part" "$IMAGES/smol.gguf"
fi

running llama || python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])' >"$STATE/port"
port=$(<"$STATE/port")
# One thread: on a busy machine, threads that spin waiting for each other are slower.
start llama "$server" -m "$IMAGES/smol.gguf" --host 127.0.0.1 --port "$port" -c 4096 --jinja \
  --threads "${LLAMA_THREADS:-1}" --cache-ram 256
need curl
await llama curl -fsS --noproxy '*' "http://127.0.0.1:$port/health"

echo "export MIMOAGENT_TEST_LLAMA_URL=http://127.0.0.1:$port/v1"
